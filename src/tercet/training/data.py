"""The training, validation and test parts, and each step's batch."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tercet.data.near_duplicates import thin_near_duplicates
from tercet.data.splits import (
    PART_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Split,
    drop_copies,
    find_copies,
    require_triplets,
    split_data,
)
from tercet.errors import TercetError
from tercet.evaluation.measure import problem_of
from tercet.labels import Codes, some_of_each
from tercet.metrics.retrieval import Retrieval, retrieve
from tercet.model.embedded import Embedded
from tercet.model.inputs import CachedInputs, Inputs
from tercet.model.networks import Network
from tercet.model.preprocessing import Preprocessing
from tercet.model.runners import unit_length
from tercet.model.token_cache import as_images, with_copies
from tercet.progress import say
from tercet.sampling import Pass, PKSampler
from tercet.training.augment import AugmentationParameters, allowed_symmetries
from tercet.training.config import TrainConfig
from tercet.training.objectives import ProxyLoss
from tercet.training.recipes import Recipe

# A check during the run embeds so many images at most: a few each of as many identities as fit.
MOST_CHECKED, CHECKED_EACH = 3000, 10
MOST_IN_GALLERY = 200_000
# Of a stream, the model remembers so many images as seen.
MOST_REMEMBERED = 20_000
_SPLITS = {
    "identity": "Split by identity",
    "group": "Split by group or image",
    "user": "Your split",
}
# Until this share of the budget is spent, the proxies say too little about who looks alike.
RANDOM_UNTIL = 0.1
_CHOOSING, _AUGMENTING = range(2)


@dataclass(frozen=True)
class Splits:
    """`held_out_parts` tells validation from test among the `held_out` images."""

    split: Split
    training: Inputs
    held_out: Inputs
    held_out_parts: Codes
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    most_checked: int = MOST_CHECKED

    @classmethod
    def of(
        cls, inputs: Inputs, config: TrainConfig, trained_on: Codes, whole: bool = False
    ) -> Self:
        """`trained_on` are the digests of the images that the starting model has learned.

        If nothing will be trained, the `whole` of the data can be the test part.
        """
        copies = find_copies(inputs.copy_keys)
        duplicates = [[str(inputs.data.paths[row]) for row in rows] for rows in copies]
        inputs, near_duplicates = _thinned(inputs, drop_copies(inputs.data, copies))
        learned = np.flatnonzero(np.isin(inputs.digests(), trained_on)) if len(trained_on) else None
        if whole:
            require_triplets(inputs.data)
            split = Split("identity", False, np.full(len(inputs), TEST, np.int8))
        else:
            split = split_data(inputs.data, config.split_by, config.held_out, config.seed, learned)
        rest = np.flatnonzero(split.parts != TRAIN)
        training, held_out = inputs.take(split.rows(TRAIN)), inputs.take(rest)
        if not isinstance(held_out, CachedInputs):  # of a stream, only these can be thinned
            wanted = replace(held_out.data, wants_thumbnails=not config.keep_near_duplicates)
            held_out = replace(held_out, data=wanted).cached()
            held_out, near_duplicates = _thinned(held_out, np.arange(len(held_out)))
            require_triplets(held_out.data)
            rest = rest[held_out.places]
        return cls(split, training, held_out, split.parts[rest], duplicates, near_duplicates)

    def changed(self, change: Callable[[Inputs], Inputs]) -> Self:
        """The same images, read in another way."""
        return replace(self, training=change(self.training), held_out=change(self.held_out))

    def seen_through(self, crop: Preprocessing) -> Self:
        """The same parts for another network. Nothing is decoded yet."""
        return self.changed(lambda part: Inputs(part.data, crop, part.group))

    def rows(self, part: int) -> Codes:
        return np.flatnonzero(self.held_out_parts == part)

    @cached_property
    def validation(self) -> list[Inputs]:
        """Its queries and any gallery, few enough to embed them several times in a run."""
        queries = self.held_out.take(self.rows(VALIDATION)).sample(self.most_checked, CHECKED_EACH)
        return [queries.cached(), *self._gallery(self.most_checked)]

    @cached_property
    def test(self) -> list[Inputs]:
        """Its queries and any gallery."""
        return [self.held_out.take(self.rows(TEST)), *self._gallery(MOST_IN_GALLERY)]

    def validate(self, network: Network, bfloat16: bool) -> float:
        return self.on_validation(network, bfloat16).map

    def on_validation(self, network: Network, bfloat16: bool) -> Retrieval:
        return self.score([embed(network, side, bfloat16) for side in self.validation])

    def score(self, sides: list[Embedded]) -> Retrieval:
        gallery = sides[1] if len(sides) > 1 else None
        return retrieve(problem_of(sides[0], gallery, group=self.training.group))

    def remembered(self) -> Codes:
        whole = isinstance(self.training, CachedInputs)
        return (self.training if whole else self.training.sample(MOST_REMEMBERED, 1)).digests()

    def checksum(self) -> str:
        found = hashlib.sha256()
        for part in (self.training, self.held_out):
            for column in (part.copy_keys, part.data.codes()):
                found.update(np.ascontiguousarray(column).data)
        return found.hexdigest()

    @cached_property
    def sizes(self) -> dict[str, Any]:
        held_out = (self.held_out.data.take(self.rows(part)) for part in (VALIDATION, TEST))
        parts = zip(PART_NAMES, (self.training.data, *held_out), strict=True)
        sizes = {name: {"identities": data.identities, "images": len(data)} for name, data in parts}
        return {"by": self.split.by, "closed_set": self.split.closed_set, **sizes}

    def announce(self) -> None:
        if self.duplicates:
            say(
                f"Pictures with copies: {len(self.duplicates):,}, such as "
                f"{' and '.join(self.duplicates[0][:2])}. "
                "Each is used once, or not at all if its copies have different labels."
            )
        closed = ", with the same identities in each part (closed-set)" * self.split.closed_set
        say(f"{_SPLITS[self.split.by]}{closed}:")
        for name in PART_NAMES:
            identities, images = self.sizes[name].values()
            share = images / len(self.split.parts)
            say(f"  {name:<10} {share:4.0%}  {images:,} images of {identities:,} identities")

    def _gallery(self, most: int) -> list[Inputs]:
        """In a closed set, held-out images are looked up among the training images."""
        if not self.split.closed_set:
            return []
        if len(self.training) <= most:
            return [self.training.cached()]
        # It needs every identity, or some queries would have no match.
        labels = self.training.data.codes()
        each = max(CHECKED_EACH, most // (int(labels.max()) + 1))
        return [self.training.take(some_of_each(labels, each)).cached()]


def embed(network: Network, inputs: Inputs, bfloat16: bool = False) -> Embedded:
    inputs = as_images(inputs) if network.architecture.views > 1 else inputs
    found = inputs.map(
        lambda rows: network.infer(network, network.load(inputs.read(rows)), bfloat16)
    )
    return Embedded(inputs.data, unit_length(found, "in training"), inputs.digests())


def _thinned[Kind: Inputs](inputs: Kind, rows: Codes) -> tuple[Kind, list[list[str]]]:
    """These rows less their near-duplicates, and the paths in each set of those.

    They are announced at once, since they may be why the rest cannot be split.
    """
    thinned = thin_near_duplicates(inputs.data, rows)
    sets = [[str(inputs.data.paths[row]) for row in each] for each in thinned.sets]
    if sets:
        say(
            f"Near-duplicates left out: {len(rows) - len(thinned.kept):,} of {len(rows):,} images, "
            f"such as one of {' and '.join(sets[0][:2])}. To use them, pass --keep-near-duplicates."
        )
    inputs = replace(inputs, data=inputs.data.without_thumbnails())
    return inputs.take(thinned.kept) if len(thinned.kept) < len(inputs) else inputs, sets


def training_examples(inputs: Inputs, recipe: Recipe) -> Inputs:
    """The images or, if the recipe caches tokens, copies that take the symmetries in turn."""
    if not recipe.copies:
        return as_images(inputs)
    assert isinstance(inputs, CachedInputs)
    random = np.random.default_rng([recipe.seed, _AUGMENTING])
    allowed = allowed_symmetries(recipe, inputs.preprocessing.shape)
    turns = np.tile(allowed[:, None], len(inputs))
    turns[1:] = random.permuted(turns[1:], axis=0)
    turns = np.resize(turns, recipe.copies * len(inputs))
    drawn = AugmentationParameters.draw(len(turns), recipe.augmentation, allowed, random, turns)
    return with_copies(inputs, recipe.copies, lambda rows, images: drawn.take(rows).apply(images))


@dataclass(frozen=True)
class Batch:
    """`labels` are the whole batch's. The `inputs` and their `augmentation` are this shard's."""

    labels: Codes
    inputs: NDArray[Any]
    augmentation: AugmentationParameters


def count_classes(inputs: Inputs, recipe: Recipe) -> int:
    """With turns, each identity makes one for each symmetry of the input's shape."""
    height, width, _ = inputs.preprocessing.shape
    return inputs.data.identities * ((8 if height == width else 4) if recipe.turns else 1)


class Batches:
    """Chosen and read one step ahead. All processes choose alike, and each reads only its shard.

    A class is an identity in one orientation. A batch has one orientation of an identity at
    most, since a turned symbol may equal itself.
    """

    def __init__(self, inputs: Inputs, recipe: Recipe, proxies: ProxyLoss) -> None:
        self._inputs, self._recipe, self._proxies = inputs, recipe, proxies
        self._group = inputs.group
        self._sampler = PKSampler(
            inputs.data.codes(), recipe.identities, recipe.images, recipe.seed, num_replicas=1
        )
        self._orientations = count_classes(inputs, recipe) // len(self._sampler.sizes)
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="tercet")
        self._begin(0)
        self._queue(self._choose(0, 0))

    def take(self, step: int, progress: float) -> Batch:
        (rows, classes), reading, recipe = self._chosen, self._reading, self._recipe
        self._queue(self._choose(step + 1, progress))
        random = np.random.default_rng([recipe.seed, step, _AUGMENTING])
        allowed = allowed_symmetries(recipe, self._inputs.preprocessing.shape)
        turns = classes % self._orientations if recipe.turns else None
        augmentation = AugmentationParameters.draw(
            len(rows), recipe.augmentation, allowed, random, turns
        )
        return Batch(classes, reading.result(), augmentation.take(self._group.shard(len(rows))))

    def state_dict(self) -> dict[str, Any]:
        taken, chosen = torch.tensor(self._pass.taken), torch.tensor(self._chosen)
        return {"epoch": self._epoch, "taken": taken, "chosen": chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begin(state["epoch"])
        self._pass.taken[:] = state["taken"].numpy()
        self._queue(state["chosen"].numpy())

    def _begin(self, epoch: int) -> None:
        self._epoch, self._pass = epoch, Pass(self._sampler, epoch)

    def _queue(self, chosen: Codes) -> None:
        self._chosen, count = chosen, chosen.shape[1]
        if count < self._group.size:
            raise TercetError(
                f"A batch of {count} images cannot be shared among {self._group.size} processes. "
                "Raise --identities or --images."
            )
        rows = chosen[0, self._group.shard(count)]
        self._reading: Future[NDArray[Any]] = self._reader.submit(self._inputs.read, rows)

    def _choose(self, step: int, progress: float) -> Codes:
        """The rows and their classes, shuffled, so that each micro-batch holds many identities."""
        epoch, place = divmod(step, len(self._sampler))
        if epoch != self._epoch:
            self._begin(epoch)
        random = np.random.default_rng([self._recipe.seed, step, _CHOOSING])
        classes = random.permutation(self._pass.identities[place]).astype(np.int64)
        classes = classes * self._orientations + random.integers(
            self._orientations, size=len(classes)
        )
        if self._recipe.look_alikes > 1 and progress >= RANDOM_UNTIL:
            classes = self._with_hard_identities(classes, random)
        identities = classes // self._orientations
        counts = self._sampler.sizes[identities].clip(max=self._sampler.images)
        chosen = np.stack([self._pass.next_images(identities), classes.repeat(counts)])
        return random.permutation(chosen, axis=1)

    def _with_hard_identities(self, classes: Codes, random: np.random.Generator) -> Codes:
        """The first few classes, each with some of its nearest in the place of the others."""
        size = self._recipe.look_alikes
        seeds = classes[: max(len(classes) // size, 1)]
        mates = random.permuted(self._proxies.nearest(seeds, 2 * size - 1), axis=1)[:, : size - 1]
        wanted = np.concatenate([seeds, mates[mates >= 0], classes])
        firsts = np.unique(wanted // self._orientations, return_index=True)[1]
        return wanted[np.sort(firsts)[: len(classes)]]
