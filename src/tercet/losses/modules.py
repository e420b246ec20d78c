"""The batch losses as modules, called as loss(embeddings, labels)."""

from typing import Any

from torch import Tensor, nn

from tercet.counting.rules import Mining, Reduction
from tercet.errors import require_choice
from tercet.losses.arguments import Margin, check_margin
from tercet.losses.batch import (
    DIVISORS,
    batch_contrastive_loss,
    batch_triplet_loss,
    triplet_rule,
)


class TripletLoss(nn.Module):
    """`batch_triplet_loss` with its settings fixed. A call takes that function's keywords."""

    def __init__(
        self,
        margin: Margin = 0.2,
        mining: Mining = "all",
        reduction: Reduction = "active",
        squared: bool = True,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        triplet_rule(margin, mining, squared)
        require_choice("reduction", reduction, DIVISORS)
        self.margin, self.mining, self.reduction = margin, mining, reduction
        self.squared, self.normalize = squared, normalize

    def forward(self, embeddings: Tensor, labels: Any, **keywords: Any) -> Any:
        settings = self.margin, self.mining, self.reduction, self.squared, self.normalize
        return batch_triplet_loss(embeddings, labels, *settings, **keywords)

    def extra_repr(self) -> str:
        return _show(self, "margin", "mining", "reduction", "squared", "normalize")


class ContrastiveLoss(nn.Module):
    """`batch_contrastive_loss` with its settings fixed. A call takes that function's keywords."""

    def __init__(self, margin: float = 0.5, squared: bool = True, normalize: bool = False) -> None:
        super().__init__()
        self.margin = check_margin(margin, soft_allowed=False)
        self.squared, self.normalize = squared, normalize

    def forward(self, embeddings: Tensor, labels: Any, **keywords: Any) -> Tensor:
        settings = self.margin, self.squared, self.normalize
        return batch_contrastive_loss(embeddings, labels, *settings, **keywords)

    def extra_repr(self) -> str:
        return _show(self, "margin", "squared", "normalize")


def _show(module: nn.Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)
