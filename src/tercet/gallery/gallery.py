"""Enrolling identities, and telling who is in an image, if anyone."""

import io
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tercet.data.dataset import Skipped, clean_name
from tercet.data.images import ImageLike, describe
from tercet.data.preprocessing import SMALL_COPY, Floats
from tercet.data.reading import Data, Reading, read_data
from tercet.errors import ArgumentError, ImageError, TercetError, require_rate
from tercet.gallery.index import QUERIES_AT_ONCE, Candidate, Index
from tercet.gallery.store import Binding, Changes, Identity, Store, StoredImage
from tercet.model.embedder import Embedder, Model, Sample, as_sources
from tercet.model.thresholds import FALSE_ACCEPTS, Threshold, identification_threshold
from tercet.outputs import PathLike
from tercet.progress import track

CANDIDATES = 3
# A long enrolment commits this many images at a time, so that readers and other writers get turns.
COMMIT_EVERY = 1024


@dataclass(frozen=True)
class Match:
    """Who is in an image. `identity` is None for a stranger, or if nothing supports a threshold.

    `distance` and `threshold` are the nearest candidate's. In a `near_tie`, the second is within
    its threshold too. `box` is the part of the image that was used, or None for all of it.
    """

    path: str
    box: tuple[int, int, int, int] | None
    identity: str | None
    distance: float
    threshold: float | None
    candidates: list[Candidate]
    near_tie: bool
    threshold_source: str | None
    estimated: bool
    advice: str | None


@dataclass(frozen=True)
class Enrolment:
    """The numbers of images that were added, and that their identities had already."""

    enrolled: int
    already_enrolled: int
    identities: int
    skipped: tuple[Skipped, ...]


class Gallery:
    """Identities in one file, bound to the model that embedded them.

    A new gallery needs a `model`. Later it finds that model itself, and refuses any other. With
    `keep_images`, a small copy of each enrolled image is stored, which `rebuild` needs. Without
    `create`, a missing file is an error.
    """

    def __init__(
        self,
        path: PathLike,
        model: Model | None = None,
        keep_images: bool = True,
        create: bool = True,
    ) -> None:
        self._store, self._keep_images = Store(path), keep_images
        self._model = None if model is None else Embedder.load(model)
        self._lock = threading.Lock()
        self.close()
        if create and self._model and not self._store.binding():
            self._store.create(self._bind(self._model))
        if (binding := self._store.binding()) is None:
            raise TercetError(
                f"There is no gallery at {path}. To start one, run: tercet enroll {path} DATA --model MODEL"
            )
        self._binding = binding
        if self._model:
            self._require_own(self._model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the vectors. Every change is on disk already."""
        self._index: Index | None = None
        self._read_up_to = -1, 0

    @property
    def model(self) -> Embedder:
        if self._model is None:
            self._model = self._find_model()
        return self._model

    def enroll(self, name: str, images: ImageLike | Iterable[ImageLike]) -> Enrolment:
        """Add one image, or several, of an identity. If one is unreadable, none is added."""
        name, sources = clean_name(name), as_sources(images)
        entries = []
        for source, sample in zip(sources, self._samples(sources), strict=True):
            if isinstance(sample, ImageError):
                raise sample
            entries.append((name, _file_name(source), sample))
        if not entries:
            raise ArgumentError(f"There are no images to enrol for {name}.")
        added = self._store.add(entries, self._binding.fingerprint)
        return Enrolment(added, len(entries) - added, 1, ())

    def enroll_data(self, data: Data, reading: Reading | None = None) -> Enrolment:
        """Add a folder or a table. If it is cut short, running it again adds what is missing."""
        listed = read_data(data, reading, flat="names")
        numbered = enumerate(track(self._samples(listed.paths), len(listed), "Enrolling"))
        added, unreadable = 0, dict[int, Skipped]()
        while some := list(islice(numbered, COMMIT_EVERY)):
            entries = []
            for i, sample in some:
                if isinstance(sample, ImageError):
                    unreadable[i] = Skipped(sample.path, sample.reason)
                else:
                    entries.append(
                        (clean_name(listed.labels[i]), _file_name(listed.paths[i]), sample)
                    )
            listed.require_enough(unreadable)
            added += self._store.add(entries, self._binding.fingerprint)
        kept = listed.without(unreadable)
        return Enrolment(added, len(kept) - added, len(set(kept.labels)), kept.skipped)

    def identify(self, image: ImageLike, false_accepts: float = FALSE_ACCEPTS) -> Match:
        """Who is this? `false_accepts` is the share of strangers who may be given some name."""
        (match,) = self.identify_each([image], false_accepts)
        if isinstance(match, ImageError):
            raise match
        return match

    def identify_all(self, image: ImageLike, false_accepts: float = FALSE_ACCEPTS) -> list[Match]:
        """One match for each subject. A model that embeds whole images finds one."""
        return [self.identify(image, false_accepts)]

    def identify_each(
        self, images: Iterable[ImageLike], false_accepts: float = FALSE_ACCEPTS
    ) -> Iterator[Match | ImageError]:
        """Identify many images in batches. An unreadable one gives its error in place of a match."""
        require_rate("--false-accepts", false_accepts)
        model, index, sources = self.model, self._current_index(), as_sources(images)

        @cache
        def threshold_for(size: int) -> Threshold | None:
            return identification_threshold(
                model.calibration, index.crowd, len(index.sizes), false_accepts, size
            )

        def decide(path: str, candidates: list[Candidate]) -> Match:
            nearest = candidates[0]
            limits = [threshold_for(index.sizes[each.identity]) for each in candidates[:2]]
            if (limit := limits[0]) is None:
                advice = (
                    f"Nothing supports a threshold, so no one is named. {model.calibration_advice}\n"
                    f"Then run: tercet gallery adopt {self._store.name} --model calibrated"
                )
                return Match(
                    path, None, None, nearest.distance, None, candidates, False, None, False, advice
                )
            within = [
                bool(own and each.distance <= own.value)
                for each, own in zip(candidates, limits, strict=False)
            ]
            name = nearest.identity if within[0] else None
            tie = within == [True, True]
            return Match(
                path,
                None,
                name,
                nearest.distance,
                limit.value,
                candidates,
                tie,
                limit.source,
                limit.estimated,
                None,
            )

        samples = zip(sources, model.samples(sources), strict=True)
        while some := list(islice(samples, QUERIES_AT_ONCE)):
            vectors = [sample.vector for _, sample in some if isinstance(sample, Sample)]
            found = index.search(np.array(vectors), CANDIDATES)
            for source, sample in some:
                yield (
                    sample
                    if isinstance(sample, ImageError)
                    else decide(describe(source), next(found))
                )

    def identities(self) -> list[Identity]:
        return self._store.identities()

    def images(self, name: str) -> list[StoredImage]:
        return self._store.images(clean_name(name))

    def remove(self, *names: str, image: int | None = None) -> int:
        """Erase identities, or the one image with this id, from the file. Returns the images gone."""
        return self._store.remove([clean_name(name) for name in names], image)

    def rename(self, old: str, new: str, merge: bool = False) -> int:
        """Rename an identity, which with `merge` may join another. Returns the images moved."""
        return self._store.rename(clean_name(old), clean_name(new), merge)

    def adopt(self, model: Model) -> None:
        """From now on use this folder for the gallery's model, as after calibrating or moving it."""
        own = self._require_own(Embedder.load(model))
        if (binding := self._bind(own)) != self._binding:
            self._store.rebind(binding)
        self._model, self._binding = own, binding

    def rebuild(self, model: Model) -> int:
        """Embed the stored images with another model. If that fails, the gallery stays as it was."""
        new = Embedder.load(model)
        binding, vectors, last = self._bind(new), dict[int, Floats](), 0
        while True:
            if not (stored := self._store.pictures(after=last)):
                if self._store.replace_vectors(vectors, self._binding.fingerprint, binding):
                    break
                continue
            samples = new.samples([picture or b"" for _, _, picture in stored])
            for (last, name, picture), sample in zip(stored, samples, strict=True):
                if isinstance(sample, ImageError):
                    cause = (
                        "a damaged image" if picture else "been enrolled without keeping its image"
                    )
                    raise TercetError(
                        f"Cannot rebuild {self._store.name}, which is unchanged: {name} has {cause}. "
                        "Enrol the original photos into a new gallery."
                    )
                vectors[last] = sample.vector
        self._model, self._binding = new, binding
        return len(vectors)

    def _samples(self, images: Sequence[ImageLike]) -> Iterator[Sample | ImageError]:
        return self.model.samples(images, _small_copy if self._keep_images else None)

    def _current_index(self) -> Index:
        with self._lock:
            found: Changes = self._store.changes(*self._read_up_to, self._binding.fingerprint)
            if self._index is None or found.revision != self._read_up_to[0]:
                self._index = Index(found.names, found.vectors)
            elif found.names:
                vectors = np.concatenate([self._index.vectors, found.vectors])
                self._index = Index(self._index.names + found.names, vectors)
            self._read_up_to = found.revision, found.last_id
            if not self._index.names:
                raise TercetError(f"{self._store.name} has no identities yet. Enrol some first.")
            return self._index

    def _bind(self, model: Embedder) -> Binding:
        relative = None
        if Path(model.location).is_absolute():
            with suppress(ValueError):  # on another drive
                relative = Path(os.path.relpath(model.location, self._store.path.parent)).as_posix()
        return Binding(model.config.fingerprint, model.dimension, model.location, relative)

    def _find_model(self) -> Embedder:
        """The model beside the gallery, as when the two have moved together, or else where it was."""
        location, relative = self._binding.location, self._binding.relative_location
        if relative is None:
            return self._require_own(Embedder.load(location))
        failure = TercetError(
            f"The model of {self._store.name} is no longer at {location}. If it has moved, run: "
            f"tercet gallery adopt {self._store.name} --model FOLDER"
        )
        for folder in dict.fromkeys(
            [(self._store.path.parent / relative).resolve(), Path(location)]
        ):
            try:
                if folder.is_dir():
                    return self._require_own(Embedder.load(folder))
            except TercetError as error:
                failure = error
        raise failure

    def _require_own(self, model: Embedder) -> Embedder:
        if model.config.fingerprint != self._binding.fingerprint:
            raise TercetError(
                f"{self._store.name} was made with a different model than {model.location} is now, "
                "and vectors from two models cannot be compared. To move it to this one, run: "
                f"tercet gallery rebuild {self._store.name} --model {model.location}"
            )
        return model


def _file_name(source: ImageLike) -> str:
    """Only the last part of a path, since its folders may hold names that are later erased."""
    return Path(describe(source)).name.encode(errors="replace").decode()


def _small_copy(image: Image.Image) -> bytes:
    """Small enough to store, large enough to embed again, and free of the photo's metadata."""
    copy, file = image.copy(), io.BytesIO()
    copy.thumbnail((SMALL_COPY, SMALL_COPY), Image.Resampling.BILINEAR)
    if copy.width * copy.height <= 128 * 128:  # here JPEG's loss would show in the vector
        copy.save(file, "PNG", compress_level=1)
    else:
        copy.save(file, "JPEG", quality=95)
    return file.getvalue()
