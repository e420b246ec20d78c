"""A data set as a network's inputs: decoded once or, from a very large pack, as they are needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tercet.data.batches import BATCH, in_batches
from tercet.data.collecting import Found, collect, collect_digests
from tercet.data.dataset import Dataset
from tercet.data.packs import PackedImages
from tercet.errors import ImageError
from tercet.labels import Codes, some_of_each
from tercet.model.preprocessing import Floats, Preprocessing
from tercet.processes import ProcessGroup
from tercet.progress import track

# A pack whose crops would take more than this is streamed.
STREAM_BYTES = 16 << 30


@dataclass(frozen=True)
class Inputs:
    """Nothing is held, so each `read` decodes. `digests`, `cached` and `map` are collective."""

    data: Dataset
    preprocessing: Preprocessing
    group: ProcessGroup

    @classmethod
    def of(cls, data: Dataset, preprocessing: Preprocessing, group: ProcessGroup) -> Inputs:
        large = len(data) * int(np.prod(preprocessing.shape)) > STREAM_BYTES
        inputs = cls(data, preprocessing, group)
        streamed = large and isinstance(data.paths, PackedImages) and not preprocessing.faces
        return inputs if streamed else inputs.cached()

    def __len__(self) -> int:
        return len(self.data)

    @property
    def copy_keys(self) -> Codes:
        """Equal for copies of one picture. Unlike `digests`, they are comparable with no others."""
        assert isinstance(self.data.paths, PackedImages)
        return self.data.paths.digests

    def digests(self) -> Codes:
        """Of the crops, as a model remembers those that it has seen."""
        crops, data = self.preprocessing.crops, self.data.without_thumbnails()
        return collect_digests(data, lambda path: crops(path, data.face)[0].digest, self.group)[1]

    def take(self, rows: Codes) -> Self:
        return replace(self, data=self.data.take(rows))

    def sample(self, most: int, each: int) -> Self:
        """At most so many images, of identities drawn at random, with `each` if they have them."""
        labels = self.data.codes()
        turns = np.random.default_rng(0).permutation(int(labels.max()) + 1)
        some = np.flatnonzero((turns < most)[labels])
        rows = some[some_of_each(labels[some], max(each, most // len(turns)))]
        return self.take(rows[np.sort(turns[labels[rows]].argsort(kind="stable")[:most])])

    def read(self, rows: Codes) -> NDArray[Any]:
        crops = []
        for found in self._decode(self.data.take(rows).paths):
            if isinstance(found, ImageError):
                raise found
            crops.append(found[0])
        return np.stack(crops)

    def cached(self) -> CachedInputs:
        """Without the images that cannot be used."""
        if self.preprocessing.faces:
            self.preprocessing.load_detector()
        kept, crops, digests = collect(
            self.data, self._decode, self.preprocessing.shape, np.uint8, "Reading", self.group
        )
        return CachedInputs(
            kept, self.preprocessing, self.group, crops, digests, np.arange(len(kept))
        )

    def map(self, function: Callable[[Codes], Floats], title: str | None = None) -> Floats:
        """Call it on batches of row numbers, shared among the processes, and join its results."""
        own = np.arange(len(self))[self.group.shard(len(self))]
        batches = [own[first : first + BATCH] for first in range(0, len(own), BATCH)]
        found = list(map(function, track(batches, len(batches), title) if title else batches))
        return np.concatenate([batch for shard in self.group.gather(found) for batch in shard])

    def _decode(self, paths: Sequence[str]) -> Iterator[Found]:
        crops, face = self.preprocessing.crops, self.data.face
        for batch in in_batches(lambda path: crops(path, face)[0], paths):
            for crop in batch:
                yield crop if isinstance(crop, ImageError) else (crop.pixels, crop.digest)


@dataclass(frozen=True)
class CachedInputs(Inputs):
    """`values` are crops, or what a frozen model or a `TokenCache` makes of them.

    `places` gives each image's row in those and in `crop_digests`, so that a part copies neither.
    """

    values: Any
    crop_digests: Codes
    places: Codes

    @property
    def copy_keys(self) -> Codes:
        return self.digests()

    def digests(self) -> Codes:
        return self.crop_digests[self.places]

    def take(self, rows: Codes) -> Self:
        return replace(super().take(rows), places=self.places[rows])

    def read(self, rows: Codes) -> NDArray[Any]:
        return self.values[self.places[rows]]  # type: ignore[no-any-return]

    def cached(self) -> Self:
        return self
