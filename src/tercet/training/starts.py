"""What a run starts from: a new network, a pretrained backbone, or a head on a frozen model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from tercet.data.dataset import Dataset
from tercet.errors import TercetError
from tercet.model import graphs
from tercet.model.embedder import Embedder
from tercet.model.folder import ONNX, Seen
from tercet.model.networks import Network, TorchRunner, adapted, glyph_network, timm_network
from tercet.model.preprocessing import Preprocessing
from tercet.model.runners import OnnxRunner
from tercet.model.sources import FUNCTION
from tercet.training.config import PRESETS, TrainConfig
from tercet.training.crops import Crops, input_shape, load_crops


@dataclass(frozen=True)
class Start:
    """A network, its inputs, and how it becomes a whole model once it is trained."""

    title: str
    network: Network
    inputs: Crops
    preprocessing: Preprocessing
    finish: Callable[[], Embedder]
    seen: Seen


def start_from(data: Dataset, config: TrainConfig) -> Start:
    preset = PRESETS[config.preset]
    if config.freeze:
        return _head(data, config.backbone or preset.frozen)
    backbone, size = (
        config.backbone or preset.defaults.backbone,
        config.size or preset.defaults.size or 0,
    )
    if preset.faces:
        crop = Preprocessing(size, size, faces=True)
    else:
        crop = input_shape(data, size, grey=backbone is None)
    pretrained = adapted(timm_network(backbone, crop)) if backbone else None
    inputs = load_crops(data, crop)
    if (network := pretrained) is None:
        values = inputs.pixels[inputs.places[:: max(len(inputs.places) // 1000, 1)]] / 255
        network = glyph_network(crop, float(values.mean()), max(float(values.std()), 0.01))
    title = f"{backbone or 'the glyph network'} at {crop.width}×{crop.height}"
    return Start(title, network, inputs, crop, lambda: as_model(network), Seen())


def as_model(network: Network) -> Embedder:
    return Embedder(network.name, network.describe(), TorchRunner(network))


def _head(data: Dataset, name: str) -> Start:
    """The frozen model's vectors are the inputs, as images of one pixel with many channels."""
    is_model = name in ("faces", "pixels") or "/" in name or ":" in name or Path(name).exists()
    base = Embedder.load(name if is_model else f"timm:{name}")
    if base.config.architecture.backbone.startswith(FUNCTION):
        raise TercetError(
            "A head cannot be saved on top of a Python function. Import the model as ONNX."
        )
    found, size = base.embed_data(data), base.dimension
    features: Any = found.embeddings[:, None, None]
    inputs = Crops(found.data, np.asarray(found.digests), np.arange(len(features)), features)
    network = adapted(
        Network("head", nn.Flatten(), Preprocessing(1, 1), [0] * size, [1 / 255] * size, "")
    )

    @torch.no_grad()
    def finish() -> Embedder:
        # The head is affine, so a basis reveals it.
        head = nn.Sequential(network.body, network.neck).eval()
        basis = torch.eye(size + 1, size, device=network.mean.device)
        *rows, bias = head(basis[:, :, None, None]).numpy(force=True)
        unit = graphs.Step("LpNormalization")
        height, width, channels = base.config.preprocessing.shape
        saved = base.runner.files().get(ONNX)
        graph = (
            onnx.load_from_string(saved)
            if saved
            else graphs.passing_through((channels, height, width))
        )
        graphs.append(
            graph,
            [unit, graphs.Step("MatMul", np.stack(rows) - bias), graphs.Step("Add", bias), unit],
        )
        runner = OnnxRunner(graph.SerializeToString(), name)
        config = replace(
            base.config,
            weights=hashlib.sha256(runner.graph).hexdigest(),
            source=f"a trained head on {base.config.source}",
            published_threshold=None,
        )
        return Embedder(name, config, runner)

    return Start(f"a head on {name}", network, inputs, base.config.preprocessing, finish, base.seen)
