"""AdamW, with Muon for convolutions that are trained from scratch."""

from typing import Any

import torch
from torch import Tensor, nn

# Muon's steps are orthogonal matrices, whose entries are far smaller than AdamW's.
MUON_RATE = 7


class Optimizer:
    def __init__(self, network: nn.Module, weight_decay: float, muon: bool) -> None:
        parameters = [each for each in network.parameters() if each.requires_grad]
        self._filters = [
            each for each in parameters if muon and each.ndim == 4 and each.shape[1] > 1
        ]
        self._matrices = [_as_matrix(each.detach()) for each in self._filters]
        rest = [each for each in parameters if not any(each is other for other in self._filters)]
        self._parts: dict[torch.optim.Optimizer, float] = {
            torch.optim.AdamW(rest, weight_decay=weight_decay, fused=True): 1
        }
        if self._matrices:
            part = torch.optim.Muon(
                self._matrices, weight_decay=weight_decay, momentum=0.9, ns_steps=4
            )
            self._parts[part] = MUON_RATE

    def step(self, rate: float) -> None:
        for matrix, filters in zip(self._matrices, self._filters, strict=True):
            matrix.grad = None if filters.grad is None else _as_matrix(filters.grad)
        for part, factor in self._parts.items():
            part.param_groups[0]["lr"] = rate * factor
            part.step()

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for part, own in zip(self._parts, state, strict=True):
            part.load_state_dict(own)


def _as_matrix(filters: Tensor) -> Tensor:
    """Muon takes only matrices. With channels last, this is a view of the same memory."""
    return filters.permute(0, 2, 3, 1).view(len(filters), -1)
