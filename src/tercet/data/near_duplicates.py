"""Near-duplicates: one picture again, as a frame of a burst or a resized or recompressed copy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.counting.components import components
from tercet.counting.jit import Array, kernel
from tercet.counting.threads import share_out
from tercet.data.columns import coded
from tercet.data.dataset import Dataset
from tercet.data.registration import COARSE, best_shift, coarse, dot, mismatch, standardised
from tercet.data.splits import find_copies
from tercet.data.thumbnails import SIDE, Thumbnails
from tercet.labels import Codes, encode

MOST_MISMATCH = 0.025
# A burst's frames scatter about that limit, so a second one stays only if it is well beyond it.
LEAST_KEPT_MISMATCH = 2 * MOST_MISMATCH

# So that the work for an image is bounded: of its identity's latest images, the most alike at a
# coarse look are shifted onto it, and the best of those are fitted.
LATEST, SHIFTED, FITTED = 1000, 12, 3
LEAST_COARSE_CORRELATION = 0.6
WORK_PER_IMAGE = 1_000_000  # multiply-adds, roughly


@dataclass(frozen=True)
class Thinned:
    """The rows that are `kept`, and the rows of each of the `sets` of near-duplicates."""

    kept: Codes
    sets: list[list[int]]


def link_near_duplicates(sides: Sequence[Dataset]) -> list[Codes]:
    """A number for each image of each side, shared by those that near-duplicates chain together."""
    labels = np.concatenate(encode(*(list(side.labels) for side in sides))[1])
    own = [side.thumbnails for side in sides if side.thumbnails is not None]
    thumbnails = np.concatenate(own) if len(own) > 1 else own[0]
    sets = _link(thumbnails, np.arange(len(labels)), labels)
    return np.split(sets, np.cumsum([len(side) for side in sides[:-1]], dtype=int))


def thin_near_duplicates(data: Dataset, rows: Codes) -> Thinned:
    """Keep so many of these rows that no two are near-duplicates, those for training first.

    A burst leaves one image. A slow video leaves one each time that the picture has changed.
    """
    if data.thumbnails is None or not len(rows):
        return Thinned(rows, [])
    sets = _link(data.thumbnails, rows, data.codes()[rows])
    linked = np.flatnonzero(np.bincount(sets)[sets] > 1)
    if data.parts:
        names, parts = coded(data.parts)
        held_out = np.array([name != "train" for name in names])[parts[rows[linked]]]
        linked = linked[held_out.argsort(kind="stable")]
    twins = _twins(data.thumbnails, rows[linked], sets[linked], thinning=True)
    repeats = linked[(twins != np.arange(len(linked))[:, None]).any(1)]
    return Thinned(np.delete(rows, repeats), [rows[each].tolist() for each in find_copies(sets)])


def _link(thumbnails: Thumbnails, rows: Codes, labels: Codes) -> Codes:
    return components(_twins(thumbnails, rows, labels, thinning=False))


def _twins(thumbnails: Thumbnails, rows: Codes, labels: Codes, thinning: bool) -> Codes:
    """For each place in `rows`, earlier places with its label and its picture, padded with itself.

    In `thinning`, an image that has a twin is not offered to later ones.
    """
    rows, labels = rows.astype(np.int64), labels.astype(np.int64)
    order = labels.argsort(kind="stable")
    twins = np.arange(len(rows)).repeat(FITTED).reshape(len(rows), FITTED)

    def search(share: int, shares: int) -> None:
        own = order[labels[order] % shares == share]
        _search(thumbnails["pixels"], thumbnails["tall"], rows, labels, own, thinning, twins)

    share_out(search, len(rows) * WORK_PER_IMAGE, int(labels.max(initial=0)) + 1)
    return twins


@kernel
def _search(
    pixels: Array, tall: Array, rows: Array, labels: Array, order: Array, thinning: bool,
    twins: Array,
) -> None:  # fmt: skip
    images = np.empty((LATEST, SIDE, SIDE), np.float32)
    looks, places = np.empty((LATEST, COARSE**2), np.float32), np.empty(LATEST, np.int64)
    limit, label, offered = LEAST_KEPT_MISMATCH if thinning else MOST_MISMATCH, -1, 0
    for place in order:
        if labels[place] != label:
            label, offered = labels[place], 0
        image = standardised(pixels[rows[place]])
        look = coarse(image)
        for i, slot in enumerate(_likeliest(image, look, images, looks[:offered])):
            if mismatch(images[slot], image, tall[rows[places[slot]]]) <= limit:
                twins[place, i] = places[slot]
        if not thinning or (twins[place] == place).all():
            slot, offered = offered % LATEST, offered + 1
            images[slot], looks[slot], places[slot] = image, look, place


@kernel
def _likeliest(image: Array, look: Array, images: Array, looks: Array) -> Array:
    alike = np.array([dot(look, each) for each in looks])
    slots = _highest(alike, SHIFTED, LEAST_COARSE_CORRELATION)
    shifted = np.array([best_shift(images[slot], image)[0] for slot in slots])
    return slots[_highest(shifted, FITTED, 0.0)]


@kernel
def _highest(values: Array, count: int, floor: float) -> Array:
    """The places of the highest values above the floor, in one pass."""
    places, highest = np.full(count, -1), np.full(count, floor)
    for place, value in enumerate(values):
        if value > floor:
            lowest = highest.argmin()
            places[lowest], highest[lowest] = place, value
            floor = highest.min()
    return places[places >= 0]
