"""Batches of P identities with K images each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tercet.errors import ArgumentError
from tercet.labels import Codes, as_list, encode, members


class PKSampler:
    """A `batch_sampler` for a DataLoader: `identities` identities, with `images` images of each.

    One pass covers every image. No image repeats within a batch, so an identity with fewer than
    `images` gives those that it has. Each pass is shuffled anew, and the seed repeats them all.
    """

    def __init__(self, labels: Any, identities: int = 32, images: int = 4, seed: int = 0) -> None:
        names, (self._codes,) = encode(as_list(labels))
        if identities < 2 or images < 2:
            raise ArgumentError(
                "A triplet needs two identities and two images of one of them, "
                f"but identities={identities} and images={images}."
            )
        if identities > len(names):
            raise ArgumentError(f"identities={identities}, but the labels name only {len(names)}.")
        self.identities, self.images, self.seed = identities, images, seed
        self._epoch = 0
        self._sizes = np.bincount(self._codes)
        self._turns = -(-self._sizes // images)
        self._batches = int(max(-(-self._turns.sum() // identities), self._turns.max()))

    def __len__(self) -> int:
        return self._batches

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass the one with this number, as when resuming."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        random = np.random.default_rng([self.seed % 2**64, self._epoch])
        self._epoch += 1
        shuffled = random.permutation(len(self._codes))
        order, bounds = members(self._codes[shuffled])
        rows, steps = shuffled[order], np.arange(self.images)
        taken = np.zeros_like(self._sizes)
        for batch in self._deal(random):
            sizes = self._sizes[batch, None]
            places = bounds[batch, None] + (taken[batch, None] + steps) % sizes
            taken[batch] += self.images
            yield rows[places[steps < sizes]].tolist()

    def _deal(self, random: np.random.Generator) -> Codes:
        """Each batch's identities: all different, and each often enough to show all its images."""
        turns, batches = self._turns.copy(), self._batches
        while missing := batches * self.identities - turns.sum():
            turns[random.permutation(np.flatnonzero(turns < batches))[:missing]] += 1
        identities = random.permutation(len(turns))
        rounds = np.repeat(identities, turns[identities]).reshape(self.identities, batches)
        # Each round gives every batch one identity. Only its first can have been in the last round.
        dealt = np.full((self.identities + 1, batches), -1)
        for i, cards in enumerate(rounds):
            seats = random.permutation(batches)
            seats = seats[np.argsort(dealt[i, seats] == cards[0], kind="stable")]
            random.shuffle(seats[np.count_nonzero(cards == cards[0]) :])
            dealt[i + 1, seats] = cards
        return dealt[1:].T
