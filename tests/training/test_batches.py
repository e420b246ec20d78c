import numpy as np
import pytest
import torch
from torch.nn import functional

from tercet import TrainConfig
from tercet.data.dataset import Dataset
from tercet.model.preprocessing import Preprocessing
from tercet.training import centres
from tercet.training.augment import Changes
from tercet.training.batches import Batches
from tercet.training.crops import Crops
from tercet.training.presets import Augmentation

CPU = torch.device("cpu")


def batches(shape=(8, 8), **settings):
    """80 identities with four copies of one image."""
    image = np.random.default_rng(0).permutation(shape[0] * shape[1]).reshape(*shape, 1)
    rows, labels = np.arange(320), [str(i // 4) for i in range(320)]
    crops = Crops(
        Dataset("", labels, labels), Preprocessing(*shape, True), rows, 0 * rows, image[None]
    )
    config = TrainConfig(preset="glyphs", identities=16, images=2, augment=0, mirror=False)
    return Batches(crops, config.filled(**{"look_alikes": 1, **settings}), 20, CPU)


@pytest.mark.parametrize(("shape", "symmetries"), [((8, 8), 8), ((8, 16), 4)])
def test_each_orientation_is_a_class_and_an_identity_has_one_in_a_batch(shape, symmetries):
    source, seen = batches(shape, turns=True), {}
    for step in range(10):
        batch = source.take(step, 0)
        images = torch.tensor(batch.pixels).permute(0, 3, 1, 2).float()
        assert len(set(batch.classes)) == len(set(batch.classes // symmetries)) == 16
        for own, turned in zip(batch.classes, batch.changes.apply(images).round(), strict=True):
            assert torch.equal(seen.setdefault(own % symmetries, turned[0]), turned[0])
    every = [each.rot90(k) for each in (images[0, 0], images[0, 0].flip(1)) for k in range(4)]
    assert all(any(torch.equal(found, each) for each in every) for found in seen.values())
    assert len(torch.stack(list(seen.values())).unique(dim=0)) == symmetries


def test_look_alikes_come_together():
    def related_pairs(look_alikes):
        source = batches(look_alikes=look_alikes)
        source.centres.update(torch.eye(20)[torch.arange(80) // 8], np.arange(80))
        families = [np.unique(source.take(step, 1).classes) // 8 for step in range(1, 30)]
        assert {len(each) for each in families} == {16}
        return np.mean([(each[:, None] == each).sum() - 16 for each in families])

    assert related_pairs(4) > 2 * related_pairs(1)


def test_a_part_of_a_batch_is_changed_as_it_is_within_the_whole():
    limits, images = Augmentation(*[0.3] * 8), 255 * torch.rand(9, 3, 16, 8)
    changes = Changes.draw(9, limits, True, np.random.default_rng(0))
    whole = changes.apply(images)
    torch.testing.assert_close(changes.take(slice(2, 5)).apply(images[2:5]), whole[2:5])
    assert (whole - images).abs().mean() > 20


def test_the_centres_loss_is_a_softmax_with_a_margin():
    torch.manual_seed(0)
    rows, classes = functional.normalize(torch.randn(12, 5)).requires_grad_(), np.arange(12) % 3
    table = centres.Centres(3, 5, CPU)
    table.update(rows, classes)
    means = functional.normalize(rows.view(4, 3, 5).sum(0)).detach()
    distances = torch.cdist(rows, means).square() + 0.3 * torch.eye(3)[classes]
    logits = -centres.SCALE * distances / 2
    found, expected = (
        table.loss(rows, classes, 0.3),
        -logits.log_softmax(1)[range(12), classes].sum(),
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, rows) for each in (found, expected)))


def test_more_classes_than_slots_never_borrow_each_others_centres(monkeypatch):
    monkeypatch.setattr(centres, "MOST_CENTRES", 4)
    table = centres.Centres(1000, 3, CPU)
    table.update(torch.eye(3), np.array([1, 5, 2]))
    assert table.loss(torch.eye(3)[1:2], np.array([5]), 0.2) == 0
    table.update(torch.eye(3)[1:2], np.array([5]))
    assert table.rows[1].tolist() == [0, 1, 0]
    assert (table.near(np.array([1]), 2) == -1).all()
