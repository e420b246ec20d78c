"""Losses over a labelled batch, mined by counting."""

from dataclasses import dataclass
from typing import Any, Literal, overload

import torch
from torch import Tensor

from tercet.counting import rules
from tercet.counting.rules import Mining, Reduction, Rule
from tercet.errors import ArgumentError, require_choice
from tercet.losses import backends
from tercet.losses.arguments import Margin, Rows, check_margin, labelled_rows
from tercet.losses.distributed import across_processes

MINING = {
    "all": rules.ALL,
    "hard": rules.HARD,
    "semihard": rules.SEMIHARD,
    "nearest-farther": rules.NEAREST_FARTHER,
    "random": rules.RANDOM,
}
DIVISORS = {"active": rules.ACTIVE, "mean": rules.SELECTED, "sum": None}


@dataclass(frozen=True)
class TripletStats:
    """A batch at a glance. The fields are tensors, so that a step need not wait for them.

    `easy`, `semihard` and `hard` sort every triplet in the batch, whichever were mined.
    """

    selected: Tensor
    active: Tensor
    easy: Tensor
    semihard: Tensor
    hard: Tensor
    positive_distance: Tensor
    negative_distance: Tensor


@overload
def batch_triplet_loss(
    embeddings: Tensor, labels: Any, margin: Margin = ..., mining: Mining = ...,
    reduction: Reduction = ..., squared: bool = ..., normalize: bool = ..., *, ids: Any = ...,
    references: Tensor | None = ..., reference_labels: Any = ..., reference_ids: Any = ...,
    distributed: bool = ..., return_stats: Literal[False] = ...,
) -> Tensor: ...  # fmt: skip
@overload
def batch_triplet_loss(
    embeddings: Tensor, labels: Any, margin: Margin = ..., mining: Mining = ...,
    reduction: Reduction = ..., squared: bool = ..., normalize: bool = ..., *, ids: Any = ...,
    references: Tensor | None = ..., reference_labels: Any = ..., reference_ids: Any = ...,
    distributed: bool = ..., return_stats: Literal[True],
) -> tuple[Tensor, TripletStats]: ...  # fmt: skip
def batch_triplet_loss(
    embeddings: Tensor,
    labels: Any,
    margin: Margin = 0.2,
    mining: Mining = "all",
    reduction: Reduction = "active",
    squared: bool = True,
    normalize: bool = False,
    *,
    ids: Any = None,
    references: Tensor | None = None,
    reference_labels: Any = None,
    reference_ids: Any = None,
    distributed: bool = False,
    return_stats: bool = False,
) -> Tensor | tuple[Tensor, TripletStats]:
    """[d(a,p) − d(a,n) + margin]₊ over the triplets that `mining` selects from a labelled batch.

    Args:
        embeddings: (N, d) rows. Each is an anchor.
        labels: N integers or strings, in any order.
        margin: The lead that negatives must have, in the unit of d. With "soft", the loss is
            log(1 + exp(d(a,p) − d(a,n))), for the rules that pick one negative.
        mining: "all"; "hard", each anchor's farthest positive and nearest negative; "semihard",
            where d(a,p) ≤ d(a,n) < d(a,p) + margin; or, for each (a, p), the "nearest-farther"
            negative or a "random" one.
        reduction: Divide the sum by the number of "active" triplets, by the number selected
            ("mean"), or by nothing ("sum").
        squared: Whether d is the squared Euclidean distance, or the plain one.
        normalize: Whether to scale the rows to unit length first.
        ids: Rows that share an id are the same photo, and are never paired, whatever their labels.
        references: (M, d) rows from which to take the positives and negatives instead, with their
            `reference_labels`. If they include the anchors, give `ids` and `reference_ids`.
        distributed: Mine from the rows of all processes. Each gets the whole batch's loss, and
            once DistributedDataParallel has averaged them, its gradient.
        return_stats: Also return the batch's `TripletStats`.
    """
    require_choice("reduction", reduction, DIVISORS)
    run = across_processes(labels, ids, references) if distributed else backends.run
    rows = labelled_rows(
        embeddings, labels, ids, references, reference_labels, reference_ids, normalize
    )
    rule = triplet_rule(margin, mining, squared, return_stats, _needs_gradient(rows))
    loss, totals = run(rows, rule, DIVISORS[reduction])
    return (loss, stats_of(torch.as_tensor(totals, device=loss.device))) if return_stats else loss


def batch_contrastive_loss(
    embeddings: Tensor,
    labels: Any,
    margin: float = 0.5,
    squared: bool = True,
    normalize: bool = False,
    *,
    ids: Any = None,
    references: Tensor | None = None,
    reference_labels: Any = None,
    reference_ids: Any = None,
    distributed: bool = False,
) -> Tensor:
    """The mean over all pairs of d, for one identity, or of [margin − d]₊, for two.

    The arguments are those of `batch_triplet_loss`.
    """
    run = across_processes(labels, ids, references) if distributed else backends.run
    rows = labelled_rows(
        embeddings, labels, ids, references, reference_labels, reference_ids, normalize
    )
    margin = check_margin(margin, soft_allowed=False)
    rule = Rule(rules.PAIRS, margin, False, bool(squared), False, _needs_gradient(rows))
    return run(rows, rule, rules.SELECTED)[0]


def triplet_rule(
    margin: Margin, mining: Mining, squared: bool, survey: bool = False, gradient: bool = False
) -> Rule:
    require_choice("mining", mining, MINING)
    lead, soft = check_margin(margin), isinstance(margin, str)
    if soft and mining in ("all", "semihard"):
        raise ArgumentError(
            f"The soft margin cannot be counted, so it does not go with mining={mining!r}. "
            "Use 'hard', 'nearest-farther' or 'random'."
        )
    return Rule(MINING[mining], lead, soft, bool(squared), bool(survey), gradient)


def _needs_gradient(rows: Rows) -> bool:
    through_references = rows.references is not None and rows.references.requires_grad
    return torch.is_grad_enabled() and (rows.anchors.requires_grad or through_references)


def stats_of(totals: Tensor) -> TripletStats:
    counts = totals.nan_to_num(0).long()
    return TripletStats(
        selected=counts[rules.SELECTED],
        active=counts[rules.ACTIVE],
        easy=counts[rules.TRIPLETS] - counts[rules.UNEASY_TRIPLETS],
        semihard=counts[rules.UNEASY_TRIPLETS] - counts[rules.HARD_TRIPLETS],
        hard=counts[rules.HARD_TRIPLETS],
        positive_distance=totals[rules.POSITIVE_DISTANCE] / totals[rules.POSITIVES],
        negative_distance=totals[rules.NEGATIVE_DISTANCE] / totals[rules.NEGATIVES],
    )
