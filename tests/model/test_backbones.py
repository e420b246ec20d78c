import pytest
import torch

from tercet import TrainConfig
from tercet.model.backbones import adapted, has_stages, timm_network
from tercet.model.preprocessing import Preprocessing
from tercet.training.adapting import freeze_idle_parts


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
def test_cutting_off_the_last_stage_leaves_the_stripes_and_a_network_that_learns(name):
    network = timm_network(name, Preprocessing(120, 104), pretrained=False)
    if not has_stages(network.body):
        pytest.skip(f"this timm does not show the stages of {name}")
    whole, cut, images = adapted(network), adapted(network, False), torch.rand(2, 3, 120, 104)
    own, stripes = whole.body.features(images)
    torch.testing.assert_close(own, network.body(images))
    torch.testing.assert_close(cut.body.features(images), [stripes])
    freeze_idle_parts(cut, TrainConfig(frozen_stem=True))
    cut.train()(images)[:, 0].sum().backward()
    learning = [each for each in cut.body.backbone.parameters() if each.requires_grad]
    assert learning and all(each.grad is not None for each in learning)  # noqa: PT018
