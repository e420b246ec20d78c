"""Enrolling identities, and telling who is in an image, if anyone."""

import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from tercet.data.dataset import Skipped, clean_name
from tercet.data.images import as_sources
from tercet.data.reading import Data, Reading, read_data
from tercet.data.references import ImageLike, describe, unboxed
from tercet.errors import (
    ArgumentError,
    ImageError,
    NoFaceError,
    NotEnrolledError,
    StoreError,
    TercetError,
    extra,
    require_choice,
    require_false_accepts,
    require_rate,
)
from tercet.faces.face import Choice
from tercet.gallery.admission import Admitted
from tercet.gallery.answers import restored_names
from tercet.gallery.audit import Audit, excusing_the_model, is_mismatch, leave_out, summarise
from tercet.gallery.binding import Binding
from tercet.gallery.database import State
from tercet.gallery.enrolment import COMMIT_EVERY, Enrolling, Enrolment
from tercet.gallery.index import QUERIES_AT_ONCE
from tercet.gallery.matching import Match, Matcher
from tercet.gallery.reader import Reader
from tercet.gallery.rebuilding import rebuild
from tercet.gallery.sqlite import FileStore
from tercet.gallery.store import Identity, Ids, Store, StoredImage
from tercet.model.embedder import Embedder, Model, Verdict
from tercet.model.thresholds import FALSE_ACCEPTS, FAR, claim_threshold
from tercet.outputs import PathLike
from tercet.progress import say, track


class Gallery:
    """Identities in one file or at a postgresql:// URL, bound to the model that embedded them.

    A new gallery needs a `model`. Later it finds that model itself, and refuses any other. With
    `keep_images`, a small copy of each enrolled image is stored, which `rebuild` needs. The gallery
    remembers that choice, and starts by keeping them. Without `create`, a new gallery's file is
    only made by the first enrolment that succeeds.
    """

    def __init__(
        self,
        path: PathLike,
        model: Model | None = None,
        keep_images: bool | None = None,
        create: bool = True,
    ) -> None:
        self._store, self._keep_images, self._lock = _open(path), keep_images, threading.RLock()
        self.name, self._folder = self._store.name, self._store.folder
        self._model = None if model is None else Embedder.load(model)
        self._reader: Reader | None = None
        stored = self._store.binding()
        self._exists = stored is not None
        if stored:
            self._binding = stored
        elif self._model:
            self._binding = Binding.of(self._model, self._folder)
        else:
            raise self._missing()
        if create:
            self._create()
        if self._model:
            self._binding.require(self._model, self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the vectors and any connections. Every change is on disk already."""
        self._store.close()
        self._reader = None

    @property
    def model(self) -> Embedder:
        """The one that the gallery uses now, even if another process has just changed that."""
        stored = None
        with suppress(StoreError):  # embedding needs no gallery
            stored = self._store.binding()
        return self._follow(stored or self._binding)

    def enroll(
        self, name: str, images: ImageLike | Iterable[ImageLike], face: Choice = "subject"
    ) -> Enrolment:
        """Add one image, or several, of an identity. If one cannot be used, none is added."""
        require_choice("face", face, get_args(Choice))
        name, sources = clean_name(name), as_sources(images)
        if not sources:
            raise ArgumentError(f"There are no images to enrol for {name}.")
        enrolling, admitted = self._enrolling(), list[Admitted]()
        for found in enrolling.admit([name] * len(sources), sources, face):
            if isinstance(found, ImageError):
                raise found
            admitted.append(found)
        self._create()
        enrolling.add(admitted)
        return enrolling.finish(self._survey, 1, ())

    def enroll_data(self, data: Data, reading: Reading | None = None) -> Enrolment:
        """Add a folder or a table. If it is cut short, running it again adds what is missing."""
        listed, enrolling = read_data(data, reading, flat="names"), self._enrolling()
        names = list(map(clean_name, listed.labels))
        if listed.from_table and self._store.binding():
            restored = restored_names(names, [each.name for each in self.identities()])
            names = [restored.get(name, name) for name in names]
            listed = replace(listed, labels=names)
            if restored:
                label, name = next(iter(restored.items()))
                say(
                    f"A spreadsheet drops leading zeros, so {label} is taken for {name}, and so on."
                )
        found = enrolling.admit(names, listed.paths, listed.face)
        numbered, unusable = enumerate(track(found, len(listed), "Enrolling")), dict[int, Skipped]()
        while some := list(islice(numbered, COMMIT_EVERY)):
            unusable |= {i: Skipped(e.path, e.reason) for i, e in some if isinstance(e, ImageError)}
            listed.require_enough(unusable)
            self._create()
            enrolling.add([each for _, each in some if isinstance(each, Admitted)])
        kept = listed.without(unusable)
        return enrolling.finish(self._survey, kept.identities, kept.skipped)

    def identify(
        self, image: ImageLike, false_accepts: float = FALSE_ACCEPTS, face: Choice = "subject"
    ) -> Match:
        """Who is this? `false_accepts` is the share of strangers who may be given some name."""
        model, matcher = self._matching(false_accepts)
        (sample,) = model.samples_or_raise([image], face)
        return next(matcher.match([(_photo_of(image), sample)], false_accepts))

    def identify_all(self, image: ImageLike, false_accepts: float = FALSE_ACCEPTS) -> list[Match]:
        """One match for each face, from left to right, or one for the whole image."""
        matches = []
        for found in self.identify_each([image], false_accepts):
            if isinstance(found, Match):
                matches.append(found)
            elif not isinstance(found, NoFaceError):
                raise found
        return matches

    def identify_each(
        self,
        images: Iterable[ImageLike],
        false_accepts: float = FALSE_ACCEPTS,
        face: Choice | Literal["all"] = "all",
    ) -> Iterator[Match | ImageError]:
        """Identify many images in batches: a match for each face, or an unusable image's error."""
        for found in self.identify_by_image(images, false_accepts, face):
            yield from [found] if isinstance(found, ImageError) else found

    def identify_by_image(
        self,
        images: Iterable[ImageLike],
        false_accepts: float = FALSE_ACCEPTS,
        face: Choice | Literal["all"] = "all",
    ) -> Iterator[list[Match] | ImageError]:
        """As `identify_each`, but with exactly one answer for each image: a list, or an error."""
        (model, matcher), sources = self._matching(false_accepts), as_sources(images)
        samples = zip(map(_photo_of, sources), model.samples(sources, face), strict=True)
        while some := list(islice(samples, QUERIES_AT_ONCE)):
            usable = [(path, e) for path, found in some if isinstance(found, list) for e in found]
            matches = matcher.match(usable, false_accepts)
            for _, found in some:
                yield found if isinstance(found, ImageError) else list(islice(matches, len(found)))

    def identify_vectors(
        self,
        vectors: ArrayLike,
        false_accepts: float = FALSE_ACCEPTS,
        rejected: Sequence[Collection[str]] | None = None,
    ) -> list[Match]:
        """One match for each row that its model embedded. `rejected` rules names out for each."""
        model, matcher = self._matching(false_accepts)
        queries = np.asarray(vectors, np.float32)
        if not queries.size:
            return []
        shaped = queries.shape[1:] == (model.dimension,)
        if not (shaped and np.allclose(np.square(queries).sum(1), 1, atol=1e-3)):
            raise ArgumentError(
                f"{self.name} takes unit rows of {model.dimension} numbers, as its model's embed "
                f"gives them. These have the shape {queries.shape}{' but other lengths' * shaped}."
            )
        if rejected is not None and len(rejected) != len(queries):
            raise ArgumentError(f"rejected has {len(rejected)} entries for {len(queries)} vectors.")
        return list(matcher.match_vectors(queries, false_accepts, rejected or [()] * len(queries)))

    def verify(
        self, name: str, image: ImageLike, far: float = FAR, face: Choice = "subject"
    ) -> Verdict:
        """Is this the identity that it claims to be? `far` is the share of others who may pass."""
        require_rate("--far", far)
        name, (model, matcher) = clean_name(name), self._matching(far)
        photos = len(self.images(name))
        (sample,) = model.samples_or_raise([image], face)
        score = matcher.score(sample.vector, name)
        limit = matcher.impostors.threshold(far, identities=1)
        if limit:
            strangers = replace(limit, value=limit.value * score.scale)
            limit = claim_threshold(model.calibration, far, photos, strangers)
        return Verdict.of(score.distance, limit, (sample.others,), matcher.advice)

    def mismatches(self, name: str, image: ImageLike, face: Choice = "subject") -> bool:
        """Before enrolling: is this name taken, by someone whom the image does not seem to show?"""
        try:
            self.images(name := clean_name(name))
        except NotEnrolledError, StoreError:  # there may be no gallery yet
            return False
        model, matcher = self._matching(FALSE_ACCEPTS)
        (sample,) = model.samples_or_raise([image], face)
        if matcher.threshold(FALSE_ACCEPTS) is None:
            return False
        nearest = next(matcher.scores(sample.vector[None]))[0]
        matched = nearest.identity != name and matcher.chance(nearest) <= FALSE_ACCEPTS
        return is_mismatch(
            matcher, matcher.score(sample.vector, name), nearest if matched else None
        )

    def audit(self, false_accepts: float = FALSE_ACCEPTS) -> Audit:
        """Leave each image out in turn: is it recognised, poor, misfiled, or like another's?"""
        require_false_accepts(false_accepts)
        with self._lock:
            reader = self._read()
            matcher = reader.matcher()
        with self._store.transaction() as db:
            rows = db.execute("SELECT id, file, flaw FROM {images}").fetchall()
        files, flaws = {row[0]: row[1] for row in rows}, {row[0]: row[2] for row in rows if row[2]}
        flaws |= {image: each.flaw for image, each in reader.examined.items() if each.flaw}
        found = leave_out(matcher, matcher.index.names(), flaws, false_accepts, files)
        judged = excusing_the_model(track(found, len(rows), "Auditing"))
        return summarise(matcher, judged, files, false_accepts)

    def identities(self) -> list[Identity]:
        """Each name, in order, with its number of images."""
        return self._store.identities()

    def images(self, name: str) -> list[StoredImage]:
        """An identity's images, with the ids that `remove` and `picture` take."""
        return self._store.images(clean_name(name))

    def owners(self, ids: Iterable[int]) -> dict[int, tuple[str, int | None]]:
        """For each of these images that is still there: its identity, and when it was enrolled."""
        return self._store.owners(ids)

    def state(self) -> State:
        """Something to compare with an earlier one: it differs after any change."""
        with self._store.transaction() as db:
            return db.state()

    def picture(self, name: str, image: int | None = None) -> bytes | None:
        """The JPEG or PNG copy of an identity's first image, or of this one, if it was kept."""
        return self._store.picture(clean_name(name), image)

    def copy(self, target: PathLike) -> int:
        """Copy all of it to a new file or server, and count the images."""
        count = self._store.copy_to(other := _open(target))
        other.tune()
        other.close()
        return count

    def check(self) -> None:
        """Raise if the gallery, or its model, cannot be read now."""
        if not (stored := self._store.binding()):
            raise StoreError(f"{self.name} is gone.")
        self._follow(stored)

    def remove(self, *names: str, image: Ids = None) -> int:
        """Erase identities, or only their images with these ids, and count the images that went."""
        return self._store.remove([clean_name(name) for name in names], image)

    def rename(self, old: str, new: str, merge: bool = False) -> int:
        """Rename an identity, which with `merge` may join another. Returns the images moved."""
        return self._store.rename(clean_name(old), clean_name(new), merge)

    def adopt(self, model: Model) -> None:
        """From now on use this folder of the same model, as after calibrating or moving it."""
        stored = self._store.binding() or self._binding
        own = stored.require(Embedder.load(model), self.name)
        if (binding := Binding.of(own, self._folder)) != stored:
            self._store.rebind(binding)
        self._model, self._binding = own, binding

    def rebuild(self, model: Model | None = None) -> int:
        """Embed the stored images again, with another model or its own. All change, or none."""
        new, old = self.model if model is None else Embedder.load(model), None
        with suppress(TercetError):  # it may be gone
            old = self.model
        count = rebuild(self._store, old, new)
        self._model, self._binding = new, Binding.of(new, self._folder)
        self._store.tune()
        if count:
            self._survey()
        return count

    def _survey(self) -> Matcher:
        """After a write, measure the gallery, and leave there what readers would have to find."""
        with self._lock:
            reader = self._read()
            matcher = reader.matcher()
            reader.save()
            return matcher

    def _create(self) -> None:
        if not self._exists:
            self._store.create(self._binding)
            self._exists, stored = True, self._store.binding() or self._binding
            stored.require(self._follow(self._binding), self.name)
            self._binding = stored

    def _missing(self) -> TercetError:
        return TercetError(
            f"There is no gallery at {self.name}. To start one, give enroll, review or serve a "
            "--model:\n"
            "  --model faces    for people's faces\n"
            "  --model photos   for things and animals\n"
            "  --model FOLDER   for a model that you have trained or imported"
        )

    def _enrolling(self) -> Enrolling:
        return Enrolling(self._store, self.model, self._keep_images)

    def _follow(self, binding: Binding) -> Embedder:
        """The model for this binding, which `adopt` or `rebuild` may have changed."""
        with self._lock:
            if self._model is None:
                self._model = binding.find(self.name, self._folder)
            elif binding != self._binding:
                try:
                    self._model = binding.find(self.name, self._folder)
                except TercetError as error:
                    if not binding.fits(self._model):
                        raise StoreError(f"{self.name} has another model now. {error}") from error
            self._binding = binding
            return self._model

    def _matching(self, false_accepts: float) -> tuple[Embedder, Matcher]:
        require_false_accepts(false_accepts)
        with self._lock:
            reader = self._read()
            return reader.model, reader.matcher()

    def _read(self) -> Reader:
        """What the gallery holds now. The caller has the lock."""
        if not (self._exists or self._store.binding()):
            raise self._missing()
        with self._store.transaction() as db:
            state, reader, self._reader = db.state(), self._reader, None
            model = self._follow(state.binding)
            if not (reader and reader.model is model and db.continues(reader.state, state)):
                reader = Reader(self._store, model, db, state)
                if state.binding.has_other_calibration(Binding.of(model, self._folder)):
                    say(
                        f"These thresholds are those of {model.location}, but {self.name} has "
                        f"adopted other ones. To use its own, name no model."
                    )
            elif reader.state != state:
                reader.catch_up(db, state)
        self._reader = reader
        return reader


def open_or_start(
    path: PathLike, model: Model | None, keep_images: bool | None, create: bool
) -> Gallery:
    """For commands whose `model` only starts a gallery, or finds one's model after a move."""
    gallery = Gallery(path, model, keep_images, create)
    stored, folder = gallery._binding, gallery._folder
    if gallery._model is None or (given := Binding.of(gallery._model, folder)) == stored:
        return gallery
    try:
        gallery._model = stored.find(gallery.name, folder)
    except TercetError:
        if folder:  # a server's other clients may still find it where it was
            gallery.adopt(gallery._model)
    if Binding.of(gallery._model, folder).has_other_calibration(given):
        say(
            f"{gallery.name} keeps the thresholds of {gallery._model.location}. To change them, "
            f"run: tercet gallery adopt {gallery.name} --model {model}"
        )
    return gallery


def _photo_of(image: ImageLike) -> str:
    return describe(unboxed(image)[0])


def _open(address: PathLike) -> Store:
    scheme = re.match(r"([a-z][\w+]+):/", os.fspath(address), re.IGNORECASE)
    if scheme is None:
        return FileStore(address)
    if not os.fspath(address).startswith(("postgresql://", "postgres://")):
        raise TercetError(
            "A gallery is a file, or a URL given as text that starts postgresql://, not "
            f"{scheme[0]}"
        )
    with extra("postgres", "A gallery on a server"):
        from tercet.gallery.postgres import ServerStore
    return ServerStore(os.fspath(address))
