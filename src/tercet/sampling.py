"""Batches of P identities with K images each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tercet.counting.jit import Array, kernel
from tercet.errors import ArgumentError
from tercet.labels import as_list, encode

SHUFFLE_ROUNDS = 16


class PKSampler:
    """A `batch_sampler` for a DataLoader: `identities` identities, with `images` images of each.

    One pass covers every image. No image repeats within a batch, so an identity with fewer than
    `images` gives those that it has. Each pass is shuffled anew, and the seed repeats them all.
    An array of integer labels that count from 0 is not copied, so it may be memory-mapped.
    """

    def __init__(self, labels: Any, identities: int = 32, images: int = 4, seed: int = 0) -> None:
        codes = _codes_of(labels)
        self.sizes: Array = np.zeros(int(codes.max(initial=0)) + 1, _index_type(len(codes)))
        grouped = _count(codes, self.sizes)
        if identities < 2 or images < 2:
            raise ArgumentError(
                "A triplet needs two identities and two images of one of them, "
                f"but identities={identities} and images={images}."
            )
        if identities > (named := np.count_nonzero(self.sizes)):
            raise ArgumentError(f"identities={identities}, but the labels name only {named}.")
        self.identities, self.images, self.seed = identities, images, seed
        # An identity's rows are rows[start : start + size]. Labels that are in order need no list.
        self.starts = np.cumsum(self.sizes, dtype=self.sizes.dtype) - self.sizes
        self.rows = np.empty(0 if grouped else len(codes), self.sizes.dtype)
        if not grouped:
            _group(codes, self.starts.copy(), self.rows)
        self._epoch, turns = 0, -(-self.sizes // images)
        self._batches = int(max(-(-turns.sum() // identities), turns.max()))

    def __len__(self) -> int:
        return self._batches

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass the one with this number, as when resuming."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        self._epoch += 1
        one = Pass(self, self._epoch - 1)
        for identities in one.identities:
            yield one.next_images(identities).tolist()


class Pass:
    """Each batch's `identities`, and how many of each identity's images have been `taken`."""

    def __init__(self, sampler: PKSampler, epoch: int) -> None:
        random = np.random.default_rng([sampler.seed % 2**64, epoch])
        self._sampler, self._key = sampler, random.integers(2**64, dtype=np.uint64)
        self.identities = _deal(sampler, random)
        self.taken = np.zeros(len(sampler.sizes), sampler.sizes.dtype)

    def next_images(self, identities: Array) -> Array:
        """The rows of each identity's next few images. After its last, it starts over."""
        sampler, chosen = self._sampler, np.array(identities, np.int64)
        places = _draw(chosen, sampler.starts, sampler.sizes, self.taken, sampler.images, self._key)
        return sampler.rows[places] if len(sampler.rows) else places


def _deal(sampler: PKSampler, random: np.random.Generator) -> Array:
    """Each batch's identities: all different, and each often enough to show all its images."""
    turns, batches = -(-sampler.sizes // sampler.images), len(sampler)
    while missing := batches * sampler.identities - turns.sum():
        short = np.flatnonzero((turns > 0) & (turns < batches))
        turns[random.choice(short, min(missing, len(short)), replace=False)] += 1
    identities = random.permutation(len(turns)).astype(turns.dtype)
    rounds = np.repeat(identities, turns[identities]).reshape(sampler.identities, batches)
    # Each round gives every batch one identity. Only its first can have been in the last round.
    last = np.full(batches, -1)
    for cards in rounds:
        seats = random.permutation(batches)
        seats = seats[np.argsort(last[seats] == cards[0], kind="stable")]
        random.shuffle(seats[np.count_nonzero(cards == cards[0]) :])
        last[seats] = cards
        cards[:] = last
    return rounds.T


def _codes_of(labels: Any) -> Array:
    if getattr(labels, "ndim", 0) == 1 and len(labels):
        values = labels.numpy(force=True) if hasattr(labels, "detach") else np.asarray(labels)
        plain = values.dtype.kind in "iu" and values.dtype.isnative
        if plain and 0 <= values.min() <= values.max() < len(values):
            return values
    return encode(as_list(labels))[1][0]


def _index_type(count: int) -> type:
    return np.int32 if count < 2**30 else np.int64


@kernel
def _count(codes: Array, sizes: Array) -> bool:
    """Also tells whether the codes are in order."""
    grouped = True
    for row in range(len(codes)):
        sizes[codes[row]] += 1
        grouped &= codes[max(row - 1, 0)] <= codes[row]
    return grouped


@kernel
def _group(codes: Array, ends: Array, rows: Array) -> None:
    """A counting sort. In two loops, neither's misses of the cache wait for the other's."""
    places = np.empty(4096, rows.dtype)
    for first in range(0, len(codes), len(places)):
        some = codes[first : first + len(places)]
        for i in range(len(some)):
            places[i] = ends[some[i]]
            ends[some[i]] += 1
        for i in range(len(some)):
            rows[places[i]] = first + i


@kernel
def _draw(
    identities: Array, starts: Array, sizes: Array, taken: Array, images: int, key: np.uint64
) -> Array:
    places, count = np.empty(len(identities) * images, np.int64), 0
    for each in identities:
        for turn in range(taken[each], taken[each] + min(images, sizes[each])):
            places[count] = starts[each] + _shuffled(
                turn % sizes[each], sizes[each], _mix(key, each)
            )
            count += 1
        taken[each] += images
    return places[:count]


@kernel
def _shuffled(place: int, size: int, key: np.uint64) -> int:
    """Where a shuffle that is never stored puts a place: swap-or-not (Hoang and others, 2012)."""
    for turn in range(SHUFFLE_ROUNDS):
        own = _mix(key, turn)
        partner = (np.int64(own >> np.uint64(2)) - place) % size
        if _mix(own, max(place, int(partner))) >> np.uint64(63):
            place = int(partner)
    return place


@kernel
def _mix(key: np.uint64, number: int) -> np.uint64:
    """SplitMix64's hash."""
    bits = key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
