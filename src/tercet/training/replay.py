"""A batch's exact gradient in the memory of one chunk (Gao and others, gradient cache, 2021).

The loss needs every row at once, but the network does not. So the rows are made without a graph,
the loss gives each its gradient, and each chunk is run again to carry that back to the weights.
"""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def backpropagate(
    network: nn.Module, forward: Callable[[int], Tensor], chunks: int,
    loss_of: Callable[[Tensor], Tensor],
) -> None:  # fmt: skip
    """`forward(i)` runs the network on chunk i, with the same random choices every time."""
    if chunks == 1:
        loss_of(forward(0)).backward()
        return
    with torch.no_grad():
        statistics = [each.clone() for each in network.buffers()]
        outputs = [forward(i) for i in range(chunks)]
        for buffer, before in zip(network.buffers(), statistics, strict=True):
            buffer.copy_(before)  # batch norm must count each chunk once
    rows = torch.cat(outputs).requires_grad_()
    loss_of(rows).backward()
    gradients = torch.as_tensor(rows.grad).split([len(each) for each in outputs])
    for i, gradient in enumerate(gradients):
        later = isinstance(network, DistributedDataParallel) and i < chunks - 1
        with network.no_sync() if later else nullcontext():  # type: ignore[operator]
            forward(i).backward(gradient)
