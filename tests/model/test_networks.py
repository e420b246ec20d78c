import pytest
import timm
import torch

from tercet.model.networks import adapted, timm_network
from tercet.model.preprocessing import Preprocessing


@pytest.mark.parametrize(
    "name",
    [
        "resnet10t",
        "convnext_atto",
        "mobilenetv3_small_050",
        "efficientnet_lite0",
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
        "densenet121",
    ],
)
def test_an_adapted_backbone_starts_with_its_own_vectors(name, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    network, images = timm_network(name, Preprocessing(120, 104)), 255 * torch.rand(2, 3, 120, 104)
    with torch.no_grad():
        expected = network(images)
        torch.testing.assert_close(adapted(network)(images), expected)
