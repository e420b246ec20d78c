"""What a step minimises."""

from typing import Any

import torch
from torch import Tensor

from tercet.losses.batch import TripletStats, batch_contrastive_loss, batch_triplet_loss
from tercet.losses.triplets import mine_triplets


def pair_loss(rows: Tensor, labels: Tensor, own: slice, config: Any) -> tuple[Tensor, TripletStats]:
    """The whole batch's loss and statistics. This process counts only its `own` anchors."""
    shared = own.stop - own.start < len(rows)
    triplet = config.loss == "triplet"
    loss, stats = batch_triplet_loss(
        rows[own] if triplet else rows[own].detach(), labels[own], config.margin, config.mining,
        config.reduction, distributed=shared, return_stats=True,
    )  # fmt: skip
    if triplet:
        return loss, stats
    if config.mining == "all":
        loss = batch_contrastive_loss(rows[own], labels[own], config.margin, distributed=shared)
        return loss, stats
    # The two pairs of each mined triplet. Every process takes them all, which averages to the same.
    anchors, positives, negatives = mine_triplets(
        rows.nan_to_num(), labels, config.margin, config.mining
    )
    distances = 2 - 2 * rows @ rows.T
    terms = distances[anchors, positives] + torch.relu(
        config.margin - distances[anchors, negatives]
    )
    return terms.sum() / max(2 * len(terms), 1), stats
