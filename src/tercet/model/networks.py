"""The networks, in PyTorch, and their export."""

import copy
import hashlib
import logging
import warnings
from collections.abc import Sequence
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from tercet.errors import TercetError
from tercet.model.folder import ONNX, WEIGHTS, Architecture, ModelConfig
from tercet.model.preprocessing import Floats, Pixels, Preprocessing

STRIPES = 3


class Network(nn.Module):
    """From (N, channels, height, width) values of 0 to 255 to rows of unit length."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, body: nn.Module, crop: Preprocessing, mean: Sequence[float],
        std: Sequence[float], licence: str,
    ) -> None:  # fmt: skip
        super().__init__()
        self.name, self.body, self.crop, self.licence = name, body.eval(), crop, licence
        self.register_buffer("mean", 255 * torch.tensor(mean).float().view(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).float().view(1, -1, 1, 1))
        with torch.no_grad():
            features = body(torch.zeros(1, len(mean), crop.height, crop.width))
        # Centring the features spreads the rows over the whole sphere, which resists collapse.
        # Until it is trained, this layer changes nothing.
        self.neck = nn.BatchNorm1d(features.shape[1])
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.normalize(self.neck(self.body(self.scale(images)).float()))

    def scale(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def describe(self) -> ModelConfig:
        weights = hashlib.sha256(self.name.encode() + self.serialize()).hexdigest()
        architecture = Architecture(self.name, self.neck.num_features)
        source = (
            "a network trained from scratch"
            if self.name == "glyphs"
            else f"{self.name}'s published weights"
        )
        return ModelConfig(architecture, self.crop, weights, source, self.licence)

    def serialize(self) -> bytes:
        state = {name: each.cpu().contiguous().clone() for name, each in self.state_dict().items()}
        return safetensors.torch.save(state)


class _Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = super().forward(images)  # type: ignore[no-untyped-call]
        return images + change


def glyph_network(crop: Preprocessing, mean: float, std: float) -> Network:
    """Seven small convolutions. The head sees the whole last map, as a stroke's place matters."""

    def convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return [layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    body = nn.Sequential(
        *convolution(crop.shape[2], 16),
        *convolution(16, 32, stride=2),
        *convolution(32, 64, stride=2),
        _Residual(*convolution(64, 64)),
        _Residual(*convolution(64, 64)),
        *convolution(64, 128, stride=2),
        _Residual(*convolution(128, 128)),
        nn.Flatten(),
        nn.Linear(128 * -(-crop.height // 8) * -(-crop.width // 8), 128, bias=False),
    )
    return Network("glyphs", body, crop, [mean], [std], "not stated")


def timm_network(name: str, crop: Preprocessing | None = None) -> Network:
    """A backbone with its published weights, at its published size unless given another."""
    import timm

    name = name.removeprefix("timm:")
    if not timm.is_model(name):
        raise TercetError(
            f"timm has no backbone named {name!r}. One that it has is resnet18.tv_in1k. To build "
            "on a model folder, add --freeze."
        )
    try:
        published: Any = timm.models.get_pretrained_cfg(name)
        crop = crop or Preprocessing(*published.input_size[1:])
        sized: dict[str, Any] = (
            {"img_size": (crop.height, crop.width)} if published.fixed_input_size else {}
        )
        body = timm.create_model(name, pretrained=True, num_classes=0, **sized)
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        raise TercetError(
            f"Cannot load timm's {name}: {str(error).strip().splitlines()[0]}\nIts weights are "
            "downloaded from huggingface.co once. Training with --preset glyphs needs no download."
        ) from error
    licence = f"{published.license or 'not stated'}, for the backbone's published weights"
    return Network(f"timm:{name}", body, crop, published.mean, published.std, licence)


class Adapter(nn.Module):
    """A backbone with a projection that can also draw on its last stage but one, in stripes.

    The last stage was trained to ignore what tells one face or one coat from another. The stage
    before still holds it, and stripes keep where it is. At first the projection passes on only the
    backbone's own features.
    """

    stripes: Tensor

    def __init__(self, backbone: Any, example: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        with torch.no_grad():
            own, maps = self._stages(example)
            rows = torch.eye(maps[0].shape[2] if maps else 1)
            self.register_buffer("stripes", nn.functional.adaptive_avg_pool1d(rows, STRIPES))
            self.widths = [each.shape[1] for each in self.features(example)]
            self.projection = nn.Linear(sum(self.widths), own.shape[1], bias=False)
            nn.init.eye_(self.projection.weight)

    def train(self, mode: bool = True) -> Self:
        """The backbone keeps its published statistics: those of small batches cost it dearly."""
        super().train(mode).backbone.eval()
        return self

    def features(self, images: Tensor) -> list[Tensor]:
        own, maps = self._stages(images)
        return [own, *((each.mean(3) @ self.stripes).flatten(1) for each in maps)]

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(torch.cat(self.features(images), 1))  # type: ignore[no-any-return]

    def _stages(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(self.backbone, "forward_intermediates"):
            return self.backbone(images), []
        last, maps = self.backbone.forward_intermediates(images, indices=[-2])
        return self.backbone.forward_head(last), maps


def adapted(network: Network) -> Network:
    """A network that gives the same vectors, with more room to learn."""
    example = torch.zeros(1, network.mean.shape[1], network.crop.height, network.crop.width)
    network.body = Adapter(network.body, example).eval()
    return network


class TorchRunner:
    def __init__(self, network: Network) -> None:
        self.network = network

    @torch.inference_mode()
    def __call__(self, crops: Pixels) -> Floats:
        images = torch.tensor(crops, device=self.network.mean.device).permute(0, 3, 1, 2)
        return self.network.eval()(images.float()).numpy(force=True)  # type: ignore[no-any-return]

    def files(self) -> dict[str, bytes]:
        graph = _to_onnx(copy.deepcopy(self.network).cpu().eval())
        return {WEIGHTS: self.network.serialize(), ONNX: graph}


def _to_onnx(network: Network) -> bytes:
    height, width, channels = network.crop.shape
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                network.to(memory_format=torch.contiguous_format),
                (torch.zeros(2, channels, height, width),),
                input_names=["images"],
                output_names=["embeddings"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    finally:
        exporter.setLevel(level)
    model = program.model_proto
    for node in model.graph.node:  # the exporter notes stack traces, with this machine's paths
        del node.metadata_props[:]
    return model.SerializeToString()  # type: ignore[no-any-return]
