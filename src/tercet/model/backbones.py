"""The bodies of networks: a small one for glyphs, a user's own, and timm's, adapted."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from tercet.errors import TercetError
from tercet.model.networks import Network
from tercet.model.preprocessing import Preprocessing

STRIPES = 3
MOST_DIMENSIONS = 512
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODULE = "module:"


class _Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = super().forward(images)  # type: ignore[no-untyped-call]
        return images + change


class _Flatten(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad and self.training:  # in the other layout, the layers before are slow
            maps.register_hook(lambda slope: slope.contiguous(memory_format=torch.channels_last))
        return maps.flatten(1)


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
        _Flatten(),
        nn.Linear(128 * -(-crop.height // 8) * -(-crop.width // 8), 128, bias=False),
    )
    return Network("glyphs", body, crop, [mean], [std], "not stated")


def timm_network(name: str, crop: Preprocessing | None = None, pretrained: bool = True) -> Network:
    """A backbone with its published weights, at its published size unless given another."""
    import timm

    name = name.removeprefix("timm:")
    if not timm.is_model(name):
        raise TercetError(
            f"timm has no backbone named {name!r}. One that it has is resnet18.tv_in1k. Nor is "
            "there a model folder by that name."
        )
    try:
        published: Any = timm.models.get_pretrained_cfg(name)
        crop = crop or Preprocessing(*published.input_size[1:])
        sized: dict[str, Any] = (
            {"img_size": (crop.height, crop.width)} if published.fixed_input_size else {}
        )
        body = timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        raise TercetError(
            f"Cannot load timm's {name}: {str(error).strip().splitlines()[0]}\nIts weights are "
            "downloaded from huggingface.co once. Training with --preset glyphs needs no download."
        ) from error
    licence = f"{published.license or 'not stated'}, for the backbone's published weights"
    return Network(f"timm:{name}", body, crop, published.mean, published.std, licence)


def module_network(module: nn.Module, crop: Preprocessing) -> Network:
    """The module gets RGB images scaled as for ImageNet, or grey ones from −1 to 1."""
    mean, std = ((0.5,), (0.5,)) if crop.grey else IMAGENET
    name, (height, width, channels) = type(module).__name__, crop.shape
    try:
        return Network(MODULE + name, module.cpu().float(), crop, mean, std, "not stated")
    except Exception as error:  # it is the user's code
        raise TercetError(
            f"{name} must turn images of shape (N, {channels}, {height}, {width}) into rows of "
            f"shape (N, d), but: {error}"
        ) from error


class Adapter(nn.Module):
    """A backbone with a projection that also draws on its last stage but one, in stripes.

    The last stage was trained to ignore what tells one face or one coat from another. The stage
    before still holds it, and stripes keep where it is. Without `last_stage`, that is all it uses.
    """

    stripes: Tensor

    @torch.no_grad()
    def __init__(self, backbone: Any, example: Tensor, last_stage: bool) -> None:
        super().__init__()
        self.backbone, self.last_stage, self.frozen_statistics = backbone, last_stage, True
        self._stage = [-2]
        own = backbone(example).shape[1]
        if not last_stage:
            self._stage = backbone.prune_intermediate_layers(self._stage, prune_norm=True)
        maps = self._stages(example)[1]
        rows = torch.eye(maps[0].shape[2] if maps else 1)
        self.register_buffer("stripes", nn.functional.adaptive_avg_pool1d(rows, STRIPES))
        self.widths = [each.shape[1] for each in self.features(example)]
        self.dimension = min(own, sum(self.widths), MOST_DIMENSIONS)
        self.projection = nn.Linear(sum(self.widths), self.dimension, bias=False)

    def train(self, mode: bool = True) -> Self:
        """A layer that does not learn keeps its published statistics, and so may all."""
        super().train(mode)
        for layer in self.backbone.modules():
            weight = getattr(layer, "weight", None)
            if self.frozen_statistics or (weight is not None and not weight.requires_grad):
                layer.training = False
        return self

    def features(self, images: Tensor) -> list[Tensor]:
        own, maps = self._stages(images)
        return [*own, *((each.mean(3) @ self.stripes).flatten(1) for each in maps)]

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(torch.cat(self.features(images), 1))  # type: ignore[no-any-return]

    def _stages(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The backbone's own features, and the map before its last. Either may be missing."""
        if not has_stages(self.backbone):
            return [self.backbone(images)], []
        if self.last_stage:
            last, maps = self.backbone.forward_intermediates(images, indices=self._stage)
            return [self.backbone.forward_head(last)], maps
        return [], self.backbone.forward_intermediates(
            images, indices=self._stage, stop_early=True, intermediates_only=True
        )


def has_stages(backbone: nn.Module) -> bool:
    return all(
        hasattr(backbone, name) for name in ("forward_intermediates", "prune_intermediate_layers")
    )


def adapted(network: Network, last_stage: bool = True) -> Network:
    """A copy of a pretrained network, with an untrained projection for its head."""
    body = Adapter(copy.deepcopy(network.body).cpu(), network.example().cpu(), last_stage)
    mean, std = ((each.flatten() / 255).tolist() for each in (network.mean, network.std))
    return Network(network.name, body, network.crop, mean, std, network.licence)
