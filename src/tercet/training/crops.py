"""The training images, decoded and resized once or, from a very large pack, as they are needed."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tercet.data.batches import in_batches
from tercet.data.collecting import Found, collect
from tercet.data.dataset import Dataset
from tercet.data.images import read_image
from tercet.data.packs import PackedImages
from tercet.errors import ImageError
from tercet.labels import Codes
from tercet.model.embedded import Embedded
from tercet.model.embedder import Embedder
from tercet.model.preprocessing import Pixels, Preprocessing
from tercet.processes import current_team

# A pack whose crops would take more than this is streamed.
STREAM_BYTES = 16 << 30
EMBED_AT_ONCE = 1024


@dataclass(frozen=True)
class Crops:
    """`places` gives each image's row in `pixels`, so that taking a part copies no pixels.

    A stream has neither, and its digests only tell copies apart.
    """

    data: Dataset
    preprocessing: Preprocessing
    digests: Codes
    places: Codes | None = None
    pixels: Pixels | None = None

    def __len__(self) -> int:
        return len(self.data)

    def take(self, rows: Codes) -> "Crops":
        places = None if self.places is None else self.places[rows]
        return replace(self, data=self.data.take(rows), digests=self.digests[rows], places=places)

    def read(self, rows: Codes) -> Pixels:
        if self.pixels is not None and self.places is not None:
            return self.pixels[self.places[rows]]
        found = list(_decode(self.data.take(rows).paths, self.data, self.preprocessing))
        for each in found:
            if isinstance(each, ImageError):
                raise each
        return np.stack([each[0] for each in found if isinstance(each, tuple)])

    def held(self) -> "Crops":
        return _load(self.data, self.preprocessing) if self.pixels is None else self

    def embed(self, model: Embedder) -> Embedded:
        team = current_team()
        rows = np.arange(len(self))[team.share(len(self))]
        blocks = (rows[i : i + EMBED_AT_ONCE] for i in range(0, len(rows), EMBED_AT_ONCE))
        shares = team.gather([model.runner_rows(self.read(block)) for block in blocks])
        vectors = model.unit_rows(np.concatenate([block for own in shares for block in own]))
        return Embedded(
            self.data, vectors, self.digests, np.isin(self.digests, model.seen.training)
        )


def usual_shape(data: Dataset, size: int) -> tuple[float, float]:
    """The images' usual ratio of height to width, and the side of a square with their area."""
    shapes = []
    for row in range(0, len(data), max(len(data) // 15, 1)):
        with suppress(ImageError):
            width, height = read_image(data.paths[row], size).info["full_size"]
            shapes.append((min(max(height / width, 1 / 4), 4), (height * width) ** 0.5))
    tall, side = map(statistics.median, zip(*shapes or [(1, size)], strict=True))
    return tall, side


def input_shape(tall: float, size: int) -> tuple[int, int]:
    """About size² pixels, with sides that are multiples of 8."""
    height, width = (max(round(size * ratio / 8), 1) * 8 for ratio in (tall**0.5, tall**-0.5))
    return height, width


def load_crops(data: Dataset, preprocessing: Preprocessing) -> Crops:
    large = len(data) * int(np.prod(preprocessing.shape)) > STREAM_BYTES
    if large and isinstance(data.paths, PackedImages) and not preprocessing.faces:
        return Crops(data, preprocessing, data.paths.digests)
    return _load(data, preprocessing)


def _load(data: Dataset, preprocessing: Preprocessing) -> Crops:
    if preprocessing.faces:
        preprocessing.load_detector()
    kept, pixels, digests = collect(
        data, lambda paths: _decode(paths, data, preprocessing), preprocessing.shape, np.uint8,
        "Reading",
    )  # fmt: skip
    return Crops(kept, preprocessing, digests, np.arange(len(kept)), pixels)


def _decode(paths: Sequence[str], data: Dataset, preprocessing: Preprocessing) -> Iterator[Found]:
    for batch in in_batches(lambda path: preprocessing.crops(path, data.face)[0], paths):
        for crop in batch:
            yield crop if isinstance(crop, ImageError) else (crop.pixels, crop.digest)
