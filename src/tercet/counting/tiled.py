"""A batch's loss and gradient in plain PyTorch, on any device, one tile of anchors at a time.

No shape depends on the labels, so the host never waits for the device.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.counting import rules
from tercet.counting.rules import Rule
from tercet.errors import ArgumentError

# Distances in a tile. Sorting them takes several times their memory.
TILE_ENTRIES = 1 << 22


class Tile(NamedTuple):
    """Some anchors against all references. An anchor's positives are columns start to stop."""

    products: Tensor
    norms: Tensor
    starts: Tensor
    stops: Tensor
    ids: Tensor
    column_norms: Tensor
    column_ids: Tensor

    def distances(self, squared: bool) -> Tensor:
        norms = self.norms[:, None] + self.column_norms
        found = norms - 2 * self.products
        found = found.masked_fill_(found <= norms * rounding(found.dtype), 0)
        return found if squared else found.sqrt_()

    def masks(self) -> tuple[Tensor, Tensor]:
        """Which columns are each anchor's positives, and which its negatives."""
        same, allowed = self.same(), self.ids[:, None] != self.column_ids
        return same & allowed, ~same & allowed

    def same(self) -> Tensor:
        columns = torch.arange(len(self.column_ids), device=self.ids.device)
        return (self.starts[:, None] <= columns) & (columns < self.stops[:, None])


class TaggedTile(Tile):
    """An anchor's positives are the columns that share a tag with it. They form no run."""

    shared_tags: Tensor

    def same(self) -> Tensor:
        return self.shared_tags > 0


Weigh = Callable[[Tile, Rule], tuple[Tensor, Tensor]]


def rounding(dtype: torch.dtype) -> float:
    """Below this share of |x|² + |y|², a squared distance that came from products is noise."""
    return 8 * torch.finfo(dtype).eps


def widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


class Batch:
    """Anchors and references, moved near the origin, with the references sorted by label.

    Labels of shape (N, T) say which of T tags each embedding has.
    """

    def __init__(
        self,
        anchors: Tensor,
        labels: Tensor,
        ids: Tensor | None,
        references: Tensor,
        reference_labels: Tensor,
        reference_ids: Tensor | None,
    ) -> None:
        self.tags = (labels.float(), reference_labels.float()) if labels.ndim == 2 else None
        if self.tags:
            labels, reference_labels = (
                each.new_zeros(len(each), dtype=torch.int64) for each in self.tags
            )
        ordered, self.order = reference_labels.sort(stable=True)
        self.starts = torch.searchsorted(ordered, labels.contiguous())
        self.stops = torch.searchsorted(ordered, labels.contiguous(), right=True)
        if ids is not None and reference_ids is not None:
            self.ids, self.column_ids = ids.contiguous(), reference_ids[self.order]
        elif references is anchors:
            self.ids, self.column_ids = torch.arange(len(labels), device=labels.device), self.order
        else:
            self.ids, self.column_ids = torch.full_like(labels, -1), self.order
        # |x|² + |y|² − 2xy cancels far from the origin. Subtracting the mean would round, and so
        # break ties. The value in each coordinate's range that is nearest to 0 does not.
        low, high = references.detach().aminmax(dim=0)
        origin = low.clamp(min=0) + high.clamp(max=0)
        self.anchors, self.references = anchors - origin, references[self.order] - origin
        # 0, or NaN unless every squared norm is finite.
        self.zero = 0 * (self.anchors.square().sum() + self.references.square().sum())

    def tiles(
        self, squared: bool = True, entries: int = TILE_ENTRIES
    ) -> Iterator[tuple[slice, Tile]]:
        """A root magnifies the rounding of a small distance, so plain ones are found in float64."""
        dtype = self.anchors.dtype
        wide = dtype if squared else widest(self.anchors.device)
        references = self.references.to(wide)
        column_norms = references.square().sum(1)
        height = max(1, (entries if wide == dtype else entries // 4) // len(references))
        for first in range(0, len(self.anchors), height):
            own = slice(first, first + height)
            anchors = self.anchors[own].to(wide)
            rows = anchors.square().sum(1), self.starts[own], self.stops[own], self.ids[own]
            tile = Tile(anchors @ references.T, *rows, column_norms, self.column_ids)
            if wide != dtype:  # with norms of 0, these products give the same distances
                tile = tile._replace(
                    products=tile.distances(squared=True).to(dtype).div_(-2),
                    norms=torch.zeros_like(tile.norms, dtype=dtype),
                    column_norms=torch.zeros_like(column_norms, dtype=dtype),
                )
            if self.tags:
                tile = TaggedTile(*tile)
                tile.shared_tags = self.tags[0][own] @ self.tags[1].T
            yield own, tile


def sweep(
    batch: Batch, rule: Rule, weigh: Weigh, entries: int, scales: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each anchor's totals, and the summed loss's gradients for the anchors and the references.

    In that sum, `scales` multiply the anchors' losses.
    """
    anchors, references = batch.anchors, batch.references
    gradient, sums = torch.zeros_like(anchors), torch.zeros_like(references)
    totals = anchors.new_empty((len(anchors), rules.TOTALS), dtype=widest(anchors.device))
    for own, tile in batch.tiles(rule.squared, entries):
        weights, found = weigh(tile, rule)
        torch.add(found, batch.zero, out=totals[own])
        if scales is not None:
            weights *= scales[own, None]
        if rule.gradient:
            rows = anchors[own]
            spread = weights.sum(1, keepdim=True) * rows
            torch.addmm(spread, weights, references, beta=2, alpha=-2, out=gradient[own])
            sums.addcmul_(weights.sum(0)[:, None], references, value=2)
            sums.addmm_(weights.T, rows, alpha=-2)
    return totals, gradient, torch.empty_like(sums).index_copy_(0, batch.order, sums)


class Ranking:
    """A tile's distances, with each anchor's negatives in ascending order."""

    def __init__(self, tile: Tile, squared: bool) -> None:
        self.distances = tile.distances(squared)
        self.positive, self.negative = tile.masks()
        self.negatives = self.negative.sum(1, keepdim=True)
        self.ascending, self.columns = self.distances.where(self.negative, torch.inf).sort(dim=1)

    def below(self, margin: float) -> Tensor:
        """For each positive, the number of negatives nearer than its distance plus the margin."""
        return torch.searchsorted(self.ascending, self.distances + margin) * self.positive

    def select(self, rule: Rule) -> tuple[Tensor, Tensor]:
        """For each positive, the ranks `first` up to `last` of the negatives that are selected."""
        chosen = self.positive & (self.negatives > 0)
        first = torch.zeros_like(self.columns)
        if rule.mining == rules.ALL:
            return first, self.negatives * chosen
        if rule.mining == rules.SEMIHARD:
            return self.below(0), self.below(rule.margin)
        if rule.mining == rules.HARD:
            farthest = self.distances.where(chosen, -1).argmax(1, keepdim=True)
            chosen &= torch.zeros_like(chosen).scatter_(1, farthest, True)
        elif rule.mining == rules.NEAREST_FARTHER:
            first = torch.searchsorted(self.ascending, self.distances, right=True)
        else:
            first = (torch.rand_like(self.distances) * self.negatives).long()
        first = first.minimum(self.negatives - 1) * chosen
        return first, first + chosen

    def weigh_triplets(self, rule: Rule) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The weights on the distances, and each anchor's loss and selected and active counts."""
        first, last = self.select(rule)
        selected = (last - first).sum(1)
        ranked = torch.zeros_like(self.distances)
        if rule.soft:
            gap = (self.distances - self.ascending.gather(1, first)).where(last > first, -torch.inf)
            pulls = gap.sigmoid()
            pushes = ranked.scatter_add_(1, first, pulls)
            loss, active = torch.nn.functional.softplus(gap).sum(1), selected
        else:
            last = last.minimum(self.below(rule.margin)).maximum(first)
            pulls, active = (last - first).to(ranked.dtype), (last - first).sum(1)
            # Each positive pushes a run of ranks: mark where it opens and closes, then add up.
            used = (last > first).to(ranked.dtype)
            marks = torch.nn.functional.pad(ranked, (0, 1))
            pushes = marks.scatter_add_(1, first, used).scatter_add_(1, last, -used).cumsum(1)
        weights = pulls.scatter_add(1, self.columns, -pushes[:, : pulls.shape[1]])
        if not rule.soft:
            wide = widest(weights.device)
            loss = (weights.to(wide) * self.distances).sum(1) + rule.margin * active.to(wide)
        return weights, loss, selected, active


def spell_out(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """For every member of these runs of integers, the run that it is in, and its value."""
    run = torch.repeat_interleave(counts)
    return run, torch.arange(len(run), device=run.device) + (firsts + counts - counts.cumsum(0))[
        run
    ]


def weigh(tile: Tile, rule: Rule) -> tuple[Tensor, Tensor]:
    """A tile's weights on squared distances, and each anchor's totals."""
    ranking = Ranking(tile, rule.squared)
    distances, positive, negative = ranking.distances, ranking.positive, ranking.negative
    if rule.mining == rules.PAIRS:
        inside = (rule.margin - distances).relu() * negative
        weights = positive.to(inside.dtype) - inside.sign()
        loss = (distances * positive + inside).sum(1)
        selected = active = (positive | negative).sum(1)
    else:
        weights, loss, selected, active = ranking.weigh_triplets(rule)
    if not rule.squared:
        weights = (weights / (2 * distances)).where(distances > 0, 0)

    totals = [loss, selected, active]
    if rule.survey:
        totals += [
            (positive * ranking.negatives).sum(1),
            ranking.below(0).sum(1),
            ranking.below(rule.margin).sum(1),
            positive.sum(1),
            negative.sum(1),
            (distances * positive).sum(1),
            (distances * negative).sum(1),
        ]
    stacked = torch.stack([total.to(widest(weights.device)) for total in totals], dim=1)
    return weights, torch.nn.functional.pad(stacked, (0, rules.TOTALS - len(totals)))


def find_device(name: str | None) -> torch.device:
    """The device of this name, or else the CUDA GPU if there is one, or else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ArgumentError(
            f"The device {name!r} cannot be used: {str(error).splitlines()[0]}"
        ) from error
