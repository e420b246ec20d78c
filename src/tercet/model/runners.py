"""Ways to run a model's weights without PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tercet.errors import ArgumentError, BrokenModelError
from tercet.model.folder import ONNX, WEIGHTS, ModelConfig
from tercet.model.preprocessing import Floats, Pixels
from tercet.runtime import open_session

Function = Callable[[Pixels], Any]


class Runner(Protocol):
    def __call__(self, crops: Pixels) -> Floats:
        """One row for each of the (N, height, width, channels) crops, of any length."""

    def files(self) -> dict[str, bytes]:
        """The weights, as a model folder holds them."""


@dataclass(frozen=True)
class FunctionRunner:
    function: Function

    def __call__(self, crops: Pixels) -> Floats:
        found = self.function(crops)
        rows = np.array(
            found.detach().cpu().float().numpy() if hasattr(found, "detach") else found, np.float32
        )
        if rows.ndim != 2 or len(rows) != len(crops):
            raise ArgumentError(
                f"For {len(crops)} crops the function gave shape {rows.shape}, not one row each."
            )
        return rows

    def files(self) -> dict[str, bytes]:
        return {}


def grey_values(crops: Pixels) -> Any:
    return crops.reshape(len(crops), -1)


@dataclass(frozen=True)
class OnnxRunner:
    """Runs a graph that takes (N, channels, height, width) values of 0 to 255.

    `weights` is the same network for PyTorch, if there is one. It is only passed on.
    """

    graph: bytes
    name: str
    weights: Path | None = None
    device: str = "cpu"

    def __call__(self, crops: Pixels) -> Floats:
        images = crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        entry = self._session.get_inputs()[0]
        batches = images[:, None] if entry.shape[0] == 1 else [images]
        rows = np.concatenate(
            [self._session.run(None, {entry.name: batch})[0] for batch in batches]
        )
        return rows.reshape(len(crops), -1)

    def files(self) -> dict[str, bytes]:
        return {ONNX: self.graph} | ({WEIGHTS: self.weights.read_bytes()} if self.weights else {})

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph, self.name, device=self.device)


def unit_length(embeddings: Floats, model: str) -> Floats:
    if not np.isfinite(embeddings).all():
        raise BrokenModelError(
            f"The model {model} gives NaN or infinity, so its weights are broken."
        )
    embeddings[~embeddings.any(axis=1)] = 1  # a zero vector has no direction, so it is given one
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def has_torch_network(config: ModelConfig, runner: Runner) -> bool:
    """Not so for a function, an imported model, or a network that is the user's own code."""
    if isinstance(runner, OnnxRunner):
        backbone = config.architecture.backbone
        return bool(runner.weights) and (backbone == "glyphs" or backbone.startswith("timm:"))
    return not isinstance(runner, FunctionRunner)
