"""Losses over triplets or pairs that a miner has listed, as pytorch-metric-learning's do."""

from typing import Any

import torch
from torch import Tensor

from tercet.counting import rules, tiled
from tercet.counting.rules import Rule
from tercet.errors import ArgumentError
from tercet.losses import backends
from tercet.losses.arguments import Rows
from tercet.losses.explicit import Reduction, distance_between, hinge, reduce


def require_alone(distributed: bool, memory: bool) -> None:
    if distributed or memory:
        raise ArgumentError(
            "indices_tuple points into this batch alone, so it does not go with "
            f"{'distributed=True' if distributed else 'memory'}. Use `mining` in the miner's place."
        )


def no_labels(embeddings: Any) -> Tensor | None:
    """A stand-in, since listed triplets and pairs need no labels."""
    if not isinstance(embeddings, Tensor):
        return None
    return embeddings.new_zeros(embeddings.shape[:1], dtype=torch.int64)


def run(rows: Rows, rule: Rule, reduction: Reduction, indices_tuple: Any) -> tuple[Tensor, Any]:
    """The loss of the listed terms, and the totals if the rule asks for a survey."""
    anchors = rows.anchors
    references = anchors if rows.references is None else rows.references
    indices = _checked(indices_tuple, anchors, references)
    if len(indices) == 4 and rule.mining != rules.PAIRS:
        indices = _triplets_of(*indices)
    a, p, b, n = indices if len(indices) == 4 else (*indices[:2], *indices[::2])
    with torch.autocast(anchors.device.type, enabled=False):
        near, far = _distances(anchors, references, [(a, p), (b, n)], rule.squared)
    if rule.mining == rules.PAIRS:
        terms, owners = torch.cat([near, (rule.margin - far).relu()]), torch.cat([a, b])
    else:
        terms, owners = hinge(near - far, "soft" if rule.soft else rule.margin), a
    if rows.ids is not None:
        other_ids = rows.ids if rows.reference_ids is None else rows.reference_ids
        apart = rows.ids[a] != other_ids[p], rows.ids[b] != other_ids[n]
        kept = torch.cat(apart) if rule.mining == rules.PAIRS else apart[0] & apart[1]
        terms, owners = terms[kept], owners[kept]

    if reduction == "none":
        loss = anchors.new_zeros(len(anchors)).index_add(0, owners, terms)
    else:
        loss = reduce(terms, reduction)
    # NaN in an embedding that no miner would list must still reach a loss scaler.
    loss = loss + 0 * (anchors.square().sum() + references.square().sum())
    return loss, _survey(rows, rule, terms) if rule.survey else None


def _checked(indices_tuple: Any, anchors: Tensor, references: Tensor) -> list[Tensor]:
    form = "indices_tuple must be triplets (a, p, n) or pairs (a, p, a, n)"
    if not isinstance(indices_tuple, tuple | list) or len(indices_tuple) not in (3, 4):
        raise ArgumentError(f"{form}, as a miner returns them, in a tuple of 3 or 4 tensors.")
    indices = [torch.as_tensor(each, device=anchors.device) for each in indices_tuple]
    shapes = [tuple(each.shape) for each in indices]
    triplets = len(indices) == 3
    alike = shapes[0] == shapes[1] and shapes[2] == shapes[0 if triplets else 3]
    if not alike or any(len(shape) != 1 for shape in shapes):
        raise ArgumentError(f"{form}, with one index of each for a term, but has shapes {shapes}.")
    targets = (anchors, references, references) if triplets else (anchors, references) * 2
    for each, target in zip(indices, targets, strict=True):
        if len(each) and (each.is_floating_point() or each.dtype == torch.bool):
            raise ArgumentError(f"{form} of integers, but has dtype {each.dtype}.")
        if not torch.compiler.is_compiling() and ((each < 0) | (each >= len(target))).any():
            raise ArgumentError(
                f"indices_tuple runs from {int(each.min())} to {int(each.max())}, but there are "
                f"{len(target)} embeddings. Mine from those that the loss is given."
            )
    return [each.long() for each in indices]


def _triplets_of(a: Tensor, p: Tensor, b: Tensor, n: Tensor) -> list[Tensor]:
    """Each positive pair with each negative pair of its anchor."""
    b, order = b.sort(stable=True)
    first, last = (torch.searchsorted(b, a.contiguous(), right=side) for side in (False, True))
    pair, place = tiled.spell_out(first, last - first)
    return [a[pair], p[pair], n[order[place]]]


def _distances(
    anchors: Tensor, references: Tensor, pairs: list[tuple[Tensor, Tensor]], squared: bool
) -> list[Tensor]:
    """By differences, unless those would take more memory than all the distances."""
    if sum(len(a) for a, _ in pairs) * anchors.shape[1] <= len(anchors) * len(references):
        return [distance_between(anchors[a], references[b], squared) for a, b in pairs]
    unsorted: Any = no_labels(anchors), no_labels(references)
    batch = tiled.Batch(anchors, unsorted[0], None, references, unsorted[1], None)
    every = torch.cat([tile.distances(squared) for _, tile in batch.tiles(squared)])
    return [every[a, b] for a, b in pairs]


def _survey(rows: Rows, rule: Rule, terms: Tensor) -> Tensor:
    """The whole batch's totals, with the listed triplets as those selected."""
    _, found = backends.run(rows, rule._replace(mining=rules.ALL, soft=False), None)
    totals = torch.as_tensor(found, device=terms.device).clone()
    totals[rules.SELECTED], totals[rules.ACTIVE] = len(terms), (terms > 0).sum()
    return totals
