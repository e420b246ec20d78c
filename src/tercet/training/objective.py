"""What a step minimises."""

from typing import Any

import torch
from torch import Tensor

from tercet.counting import rules
from tercet.losses import backends
from tercet.losses.arguments import Rows
from tercet.losses.batch import (
    DIVISORS,
    TripletStats,
    stats_of,
    triplet_rule,
)
from tercet.losses.distributed import count_share
from tercet.losses.triplets import mine_triplets


def pair_loss(rows: Tensor, labels: Tensor, own: slice, config: Any) -> tuple[Tensor, TripletStats]:
    """The whole batch's loss and statistics. This process counts only its `own` anchors."""
    triplet = config.loss == "triplet"
    rule = triplet_rule(config.margin, config.mining, squared=True, survey=True, gradient=triplet)
    if own.stop - own.start < len(rows):
        ids = torch.arange(len(rows), device=rows.device)
        run, batch = count_share, Rows(rows[own], labels[own], ids[own], rows, labels, ids)
    else:
        run, batch = backends.run, Rows(rows, labels, None, None, None, None)
    loss, totals = run(batch, rule, DIVISORS[config.reduction])
    stats = stats_of(torch.as_tensor(totals, device=rows.device))
    if triplet:
        return loss, stats
    if config.mining == "all":
        pairs = rule._replace(mining=rules.PAIRS, survey=False, gradient=True)
        return run(batch, pairs, rules.SELECTED)[0], stats
    # The two pairs of each mined triplet. Every process takes them all, which averages to the same.
    anchors, positives, negatives = mine_triplets(
        rows.nan_to_num(), labels, config.margin, config.mining
    )
    distances = 2 - 2 * rows @ rows.T
    terms = distances[anchors, positives] + torch.relu(
        config.margin - distances[anchors, negatives]
    )
    return terms.sum() / max(2 * len(terms), 1), stats
