"""Random changes that keep an identity, applied to a whole batch at once."""

import torch
from torch import Tensor
from torch.nn import functional

from tercet.training.config import Augmentation, TrainConfig

# The square's symmetries. The first four also keep an oblong's shape.
_SYMMETRIES = torch.tensor(
    [[[x, 0], [0, y]] for x in (1.0, -1) for y in (1, -1)]
    + [[[0, x], [y, 0]] for x in (1.0, -1) for y in (1, -1)]
)
_MIRROR = 2


def augment(images: Tensor, labels: Tensor, limits: Augmentation, config: TrainConfig) -> Tensor:
    """Warp, relight and erase (N, channels, height, width) values of 0 to 255.

    With `config.turns`, all the images of a label get one random symmetry. A turned symbol then
    serves as a new identity, and never meets its original, which it might equal.
    """
    count, _, height, width = images.shape
    angle, zoom, stretch, shear, right, down, gain, contrast = torch.rand(8, count) * 2 - 1
    cos, sin = (angle * limits.angle).cos(), (angle * limits.angle).sin()
    across = (zoom * limits.zoom + stretch * limits.stretch).exp()
    along = (zoom * limits.zoom - stretch * limits.stretch).exp()
    slant = (shear * limits.shear - sin) * height / width
    warp = torch.stack([across * cos, slant, sin * width / height, along * cos], 1).view(-1, 2, 2)
    if config.turns:
        symmetries = torch.randint(8 if height == width else 4, (count,))
        warp = warp @ _SYMMETRIES[symmetries[labels.unique(return_inverse=True)[1]]]
    elif config.mirror:
        warp = warp @ _SYMMETRIES[_MIRROR * torch.randint(2, (count,))]
    shift = torch.stack([right, down], 1)[:, :, None] * limits.shift
    grid = functional.affine_grid(
        torch.cat([warp, shift], 2).to(images.device), list(images.shape), False
    )
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    mean = images.mean((1, 2, 3), keepdim=True)
    if limits.light:
        gain, contrast = (
            (torch.stack([gain, contrast]) * limits.light)
            .exp()
            .view(2, -1, 1, 1, 1)
            .to(images.device)
        )
        images = torch.addcmul(mean * gain * (1 - contrast), images, gain * contrast).clamp_(0, 255)
    if limits.erase:
        reach = torch.empty(2, count, 1).uniform_(0.08, 0.28) * (
            torch.rand(count, 1) < limits.erase
        )
        rows, columns = (
            ((torch.linspace(0, 1, side) - torch.rand(count, 1)).abs() < own).to(images.device)
            for side, own in zip((height, width), reach, strict=True)
        )
        images = torch.where(rows[:, None, :, None] & columns[:, None, None, :], mean, images)
    return images
