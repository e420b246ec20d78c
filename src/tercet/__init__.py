"""Siamese and triplet learning, from a folder of photos to a recogniser that you can trust.

Each name is imported on first use, so that recognising with a finished model never loads PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "errors": ["ArgumentError", "ImageError", "TercetError"],
    "losses.explicit": ["contrastive_loss", "triplet_loss"],
    "losses.batch": ["TripletStats", "batch_contrastive_loss", "batch_triplet_loss"],
    "losses.modules": ["ContrastiveLoss", "TripletLoss"],
    "losses.triplets": ["mine_triplets"],
    "sampling": ["PKSampler"],
}
_HOME = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'tercet' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tercet.{_HOME[name]}"), name)
    return globals()[name]
