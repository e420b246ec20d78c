"""Batches of P identities with K images each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tercet.counting.jit import Array, kernel
from tercet.errors import ArgumentError
from tercet.labels import as_list, encode


class PKSampler:
    """A `batch_sampler` for a DataLoader: `identities` identities, with `images` images of each.

    One pass covers every image. No image repeats within a batch, so an identity with fewer than
    `images` gives those that it has. Each pass is shuffled anew, and the seed repeats them all.
    An array of integer labels that count from 0 is not copied, so it may be memory-mapped.
    """

    def __init__(self, labels: Any, identities: int = 32, images: int = 4, seed: int = 0) -> None:
        self.codes = _codes_of(labels)
        self.sizes: Array = np.zeros(
            int(self.codes.max(initial=0)) + 1, _index_type(len(self.codes))
        )
        _count(self.codes, self.sizes)
        if identities < 2 or images < 2:
            raise ArgumentError(
                "A triplet needs two identities and two images of one of them, "
                f"but identities={identities} and images={images}."
            )
        if identities > (named := np.count_nonzero(self.sizes)):
            raise ArgumentError(f"identities={identities}, but the labels name only {named}.")
        self.identities, self.images, self.seed = identities, images, seed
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
    """Each batch's `identities`, and each identity's images in a random order."""

    def __init__(self, sampler: PKSampler, epoch: int) -> None:
        random = np.random.default_rng([sampler.seed % 2**64, epoch])
        self._sizes, self._steps = sampler.sizes, np.arange(sampler.images)
        self.identities = _deal(sampler, random)
        # Side by side, an identity's start and count cost one miss of the cache, not two.
        self._places = np.zeros((len(self._sizes), 2), self._sizes.dtype)
        np.cumsum(self._sizes[:-1], out=self._places[1:, 0])
        self._rows = np.zeros(len(sampler.codes), self._sizes.dtype)
        _shuffle_within(sampler.codes, self._places, self._rows, random)
        self.taken = self._places[:, 1]
        self.taken[:] = 0

    def next_images(self, identities: Array) -> Array:
        """The rows of each identity's next few images. After its last, it starts over."""
        sizes, taken = self._sizes[identities, None], self.taken[identities, None]
        places = self._places[identities, :1] + (taken + self._steps) % sizes
        self.taken[identities] += len(self._steps)
        return self._rows[places[self._steps < sizes]]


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
def _count(codes: Array, sizes: Array) -> None:
    for code in codes:
        sizes[code] += 1


@kernel
def _shuffle_within(codes: Array, places: Array, rows: Array, random: np.random.Generator) -> None:
    """A counting sort in which each row swaps with a random earlier one of its identity."""
    for row in range(len(codes)):
        start, count = places[codes[row], 0], places[codes[row], 1]
        other = start + int(random.random() * (count + 1))
        rows[start + count] = rows[other]
        rows[other] = row
        places[codes[row], 1] = count + 1
