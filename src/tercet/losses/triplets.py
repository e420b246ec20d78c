"""Listing the triplets that a rule selects, for looking at them. The losses never list them."""

from typing import Any

import torch
from torch import Tensor

from tercet.counting.rules import Mining
from tercet.counting.tiled import Ranking, spell_out
from tercet.errors import ArgumentError
from tercet.losses.arguments import labelled_rows
from tercet.losses.backends import as_batch
from tercet.losses.batch import triplet_rule

MOST_TRIPLETS = 100_000_000


@torch.no_grad()
def mine_triplets(
    embeddings: Tensor,
    labels: Any,
    margin: float = 0.2,
    mining: Mining = "all",
    squared: bool = True,
    normalize: bool = False,
    *,
    ids: Any = None,
    references: Tensor | None = None,
    reference_labels: Any = None,
    reference_ids: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The indices of the anchors, positives and negatives that `batch_triplet_loss` selects.

    With `references`, the last two index those. "random" makes a draw of its own.
    """
    rule = triplet_rule(margin, mining, squared)
    rows = labelled_rows(
        embeddings, labels, ids, references, reference_labels, reference_ids, normalize
    )
    found = [rows.labels.new_empty((3, 0), dtype=torch.int64)]
    if len(embeddings) == 0 or (references is not None and len(references) == 0):
        return found[0][0], found[0][1], found[0][2]
    batch = as_batch(rows)
    if batch.zero.isnan():
        raise ArgumentError("Some rows hold NaN or infinity, so no triplets can be chosen.")
    total = 0
    with torch.autocast(embeddings.device.type, enabled=False):
        for own, tile in batch.tiles(squared):
            ranking = Ranking(tile, squared)
            first, last = ranking.select(rule)
            anchor, positive = (last > first).nonzero(as_tuple=True)
            first, counts = first[anchor, positive], (last - first)[anchor, positive]
            total += int(counts.sum())
            if total > MOST_TRIPLETS:
                raise ArgumentError(
                    f"mining={mining!r} selects more than {MOST_TRIPLETS:,} triplets, too many to "
                    "list. Take fewer rows, or count them with return_stats=True."
                )
            pair, rank = spell_out(first, counts)
            anchor, positive, negative = (
                anchor[pair],
                positive[pair],
                ranking.columns[anchor[pair], rank],
            )
            found.append(
                torch.stack([anchor + own.start, batch.order[positive], batch.order[negative]])
            )
    anchors, positives, negatives = torch.cat(found, dim=1)
    return anchors, positives, negatives
