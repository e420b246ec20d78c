"""One loss over the rows of all processes, of which each counts only its own anchors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from tercet.counting import rules
from tercet.counting.rules import Rule
from tercet.errors import ArgumentError
from tercet.losses import backends
from tercet.losses.arguments import Rows


def across_processes(
    labels: Any, ids: Any, references: Any
) -> Callable[[Rows, Rule, int | None], tuple[Tensor, Any]]:
    """What takes the place of `backends.run`, if these arguments allow it."""
    if references is not None:
        raise ArgumentError("With distributed=True, the references are all the processes' rows.")
    given = [labels] if ids is None else [labels, ids]
    if not all(isinstance(each, Tensor) for each in given):  # each process would number its own
        raise ArgumentError("With distributed=True, labels and ids must be tensors.")
    return _run if distributed.is_available() and distributed.is_initialized() else backends.run


def _run(rows: Rows, rule: Rule, divisor: int | None) -> tuple[Tensor, Any]:
    processes = distributed.get_world_size()
    rank = distributed.get_rank()
    device = rows.labels.device
    sizes = Gather.apply(rows.labels.new_tensor([len(rows.labels)]), rank, processes).tolist()
    first, count = sum(sizes[:rank]), sum(sizes)
    ids = torch.arange(first, first + sizes[rank], device=device) if rows.ids is None else rows.ids
    own = rows.anchors, rows.labels, ids
    return count_share(
        Rows(*own, *(Gather.apply(each, first, count) for each in own)), rule, divisor
    )


def count_share(rows: Rows, rule: Rule, divisor: int | None) -> tuple[Tensor, Any]:
    """The whole batch's loss and totals, from this process's anchors and everyone's references."""
    share, totals = backends.run(rows, rule, None)
    processes, device = distributed.get_world_size(), rows.labels.device
    totals = torch.as_tensor(totals, device=device)
    distributed.all_reduce(totals)
    scale = backends.reducer(totals, divisor)
    share = share * (processes * scale).to(share.dtype)
    return share - share.detach() + (totals[rules.LOSS] * scale).to(share.dtype), totals


class Gather(torch.autograd.Function):
    """All the processes' rows in order. A sum of padded copies lets their numbers differ."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, first: int, count: int) -> Tensor:
        ctx.own = slice(first, first + len(own))
        whole = own.new_zeros((count, *own.shape[1:]))
        whole[ctx.own] = own
        distributed.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        summed = outer.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(summed)
        return summed[ctx.own], None, None
