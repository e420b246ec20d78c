"""A network in PyTorch, built from its `Architecture`: backbone, pooling, projection and flips."""

import copy
import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from tercet.data.batches import BATCH
from tercet.errors import TercetError
from tercet.model.backbones import (
    GLYPHS,
    TIMM,
    Backbone,
    InputShapeError,
    suits_channels_last,
)
from tercet.model.export import to_onnx
from tercet.model.folder import MOST_BYTES, ONNX, WEIGHTS, Architecture, ModelConfig
from tercet.model.pooling import POOLINGS
from tercet.model.preprocessing import Floats, Pixels, Preprocessing
from tercet.quota import torch_within_quota

_FLIPS = ((), (3,), (2,), (2, 3))
# A transformer's activations fit in a CPU's cache if it gets about so many pixels at once.
CACHED_PIXELS = 4 * 224 * 224


class Network(nn.Module):
    """From a batch of inputs to embeddings of unit length.

    The `body` is the backbone, within its pooling and projection if the architecture has those.
    The `neck` centres the features, which spreads the embeddings over the whole sphere and resists
    collapse. Until it is trained, it changes nothing.
    """

    body: Any
    neck: nn.BatchNorm1d
    example: Tensor

    def __init__(self, name: str, backbone: nn.Module, example: Tensor) -> None:
        """`example` is a batch of inputs, as the backbone takes them."""
        super().__init__()
        self.architecture, self.body = Architecture(name, 0), backbone.eval()
        self.register_buffer("example", example, persistent=False)
        self._add_neck()

    @property
    def device(self) -> torch.device:
        return self.example.device

    def rebuilt(self, **changes: Any) -> Self:
        """A copy with these fields of its architecture changed. New parts are untrained."""
        network = copy.deepcopy(self).cpu().eval()
        old, new = self.architecture, replace(self.architecture, **changes)
        if new.pooling and not old.pooling:
            network.body = POOLINGS[new.pooling](network.body, network.example, new.last_stage)
        if (new.pooling, new.projection) != (old.pooling, old.projection):
            network.body.project_to(new.projection)
            network._add_neck()
        joined = 1 if new.averaged else new.views
        network.architecture = replace(new, dimension=network.neck.num_features * joined)
        return network.on(self.device)

    def on(self, device: torch.device) -> Self:
        return self.to(device, memory_format=self._layout())  # type: ignore[call-overload,no-any-return]

    def in_bfloat16(self) -> Self:
        """Convert the backbone's weights once, where autocast would do it for every batch."""
        for name, layer in self.body.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and name != "projection":
                layer.bfloat16()
        return self

    def load(self, inputs: NDArray[Any]) -> Tensor:
        return torch.tensor(inputs, device=self.device)

    def scaled(self, inputs: Tensor) -> Tensor:
        """As the body takes them."""
        return inputs

    def features(self, inputs: Tensor) -> Tensor:
        return self.body(self.scaled(inputs)).float()  # type: ignore[no-any-return]

    @torch.no_grad()
    def infer(self, function: Callable[[Tensor], Tensor], inputs: Tensor, bfloat16: bool) -> Floats:
        """What the network itself, or a part of it, gives for any number of inputs."""
        with precision(self.eval().device, bfloat16):
            found = [function(each) for each in inputs.split(self.batch_size)]
        return torch.cat(found).float().numpy(force=True)

    @property
    def batch_size(self) -> int:
        """How many inputs it embeds fastest at once."""
        if self.architecture.pooling != "tokens" or self.device.type != "cpu":
            return BATCH
        return min(max(CACHED_PIXELS // math.prod(self.example.shape[2:]), 1), BATCH)

    def embed(self, features: Tensor) -> Tensor:
        return functional.normalize(self.neck(features))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.embed(self.features(inputs))

    def _layout(self) -> torch.memory_format:
        return torch.channels_last if suits_channels_last(self) else torch.contiguous_format

    @torch.no_grad()
    def _add_neck(self) -> None:
        features = self.body(self.example)
        if features.ndim != 2 or len(features) != len(self.example):
            raise ValueError(f"two images gave the shape {tuple(features.shape)}")
        self.neck = nn.BatchNorm1d(features.shape[1])
        self.architecture = replace(self.architecture, dimension=features.shape[1])
        self.eval()


class ImageNetwork(Network):
    """Its inputs are (N, channels, height, width) values of 0 to 255, or the states of `Tokens`.

    With two or four views (flip test-time augmentation), an embedding joins those of the image and
    of its mirror images. Where they show the same identity, they are averaged instead.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, preprocessing: Preprocessing) -> None:
        height, width, channels = preprocessing.shape
        try:
            super().__init__(
                backbone.name, backbone.module, torch.zeros(2, channels, height, width)
            )
        except Exception as error:  # it is timm's code, or the user's
            raise InputShapeError(
                f"{backbone.name} must turn images of shape (N, {channels}, {height}, {width}) "
                f"into embeddings of shape (N, d), but: {error}"
            ) from error
        self.preprocessing, self.licence = preprocessing, backbone.licence
        self.layout = self._layout()
        for name, values in ("mean", backbone.mean), ("std", backbone.std):
            self.register_buffer(name, 255 * torch.tensor(values).float().view(1, -1, 1, 1))

    def load(self, inputs: NDArray[Any]) -> Tensor:
        loaded = super().load(inputs)
        return loaded.permute(0, 3, 1, 2).float() if inputs.ndim == 4 else loaded

    def scaled(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4:
            return inputs
        return ((inputs - self.mean) / self.std).contiguous(memory_format=self.layout)

    def forward(self, inputs: Tensor) -> Tensor:
        if (count := self.architecture.views) == 1:
            return super().forward(inputs)
        flipped = torch.cat([inputs, *map(inputs.flip, _FLIPS[1:count])])
        views = super().forward(flipped).view(count, -1, self.neck.num_features)
        if self.architecture.averaged:
            return functional.normalize(views.sum(0))
        return views.transpose(0, 1).flatten(1) / math.sqrt(count)

    def describe(self) -> ModelConfig:
        built = self.architecture
        name = built.backbone + f" in {built.views} views" * (built.views > 1)
        name += ", averaged" * built.averaged
        weights = hashlib.sha256(name.encode() + self.serialize()).hexdigest()
        source = "a network trained from scratch" if built.backbone == GLYPHS else built.backbone
        source += "'s published weights" * built.backbone.startswith(TIMM)
        return ModelConfig(built, self.preprocessing, weights, source, self.licence)

    def serialize(self) -> bytes:
        state = {name: each.cpu().contiguous().clone() for name, each in self.state_dict().items()}
        return safetensors.torch.save(state)


def bfloat16_is_faster(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated, and several times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def precision(device: torch.device, bfloat16: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16)


class TorchRunner:
    def __init__(self, network: ImageNetwork, bfloat16: bool = False) -> None:
        self.network, self.bfloat16 = network, bfloat16

    @torch.inference_mode()
    def __call__(self, crops: Pixels) -> Floats:
        with torch_within_quota():
            return self.network.infer(self.network, self.network.load(crops), self.bfloat16)

    def files(self) -> dict[str, bytes]:
        require_exportable(network := self.network)
        graph = to_onnx(network, network.architecture.backbone, network.preprocessing.shape)
        return {WEIGHTS: network.serialize(), ONNX: graph}


def require_exportable(network: Network) -> None:
    size = sum(each.nbytes for each in chain(network.parameters(), network.buffers()))
    if size > MOST_BYTES:
        raise TercetError(
            f"{network.architecture.backbone} has {size / 2**30:.1f} GB of weights, and a model's "
            "ONNX file holds less than 2 GB. Choose a smaller backbone."
        )
