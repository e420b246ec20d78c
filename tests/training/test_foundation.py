"""The recipe for a pretrained transformer, `auto`'s choices, and data too small to learn from."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import tercet
from tercet.data.reading import read_data
from tercet.model.whitening import whitening
from tercet.processes import ALONE
from tercet.training import probes
from tercet.training.augment import AugmentationParameters, allowed_symmetries
from tercet.training.config import Situation
from tercet.training.initialisation import initialise
from tercet.training.recipes import RECIPES, Augmentation
from tercet.training.trainer import Trainer

SMALL = {"recipe": "foundation", "size": 42, "bfloat16": False}


def plan_for(data, **settings):
    return initialise(read_data(data), tercet.TrainConfig(**settings), torch.device("cpu"), ALONE)


def test_it_beats_the_frozen_backbone_and_is_saved_as_it_was_measured(unseen, tmp_path):
    result = tercet.train(unseen, tmp_path / "m", samples=1280, copies=2, **SMALL)
    assert result.gain["map"].value > 0.05
    model, tested = tercet.Embedder.load(result.model), result.after.query_set
    assert (
        np.square(model.embed_data(tested.data).embeddings - tested.embeddings).sum(1).max() < 1e-3
    )
    further = plan_for(unseen, backbone=result.model, bfloat16=False)
    assert further.recipe.name == "foundation"
    assert further.splits.score(
        [model.embed_data(side.data) for side in further.splits.validation]
    ).map == pytest.approx(further.validate(further.start.network), abs=0.01)


@pytest.mark.parametrize("copies", [0, 2])
def test_only_the_last_blocks_learn_and_a_seed_repeats_the_run(few, copies):
    def weights():
        plan = plan_for(few, blocks=3, copies=copies, mirror=True, upright=True, **SMALL)
        before = {name: each.clone() for name, each in plan.network.state_dict().items()}
        trainer = Trainer(plan.network, plan.examples, replace(plan.recipe, margin=3))
        trainer.step(0, 0.5)
        after = plan.network.state_dict()
        return {name: each for name, each in after.items() if not each.equal(before[name])}

    first, second = weights(), weights()
    assert {name.split(".")[3] for name in first if ".blocks." in name} == {"9", "10", "11"}
    assert not any("embed" in name or "token" in name for name in first)
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_larger_budget_or_a_gpu_tunes_more_blocks():
    machine = Situation(800, 60, 224 * 224, depth=12, room=10_000)
    usual, longer, on_gpu = (
        tercet.TrainConfig(minutes=minutes).resolve(RECIPES["foundation"], situation)
        for minutes, situation in [
            (None, machine), (30, machine), (30, replace(machine, gpu_bytes=2**34))
        ]
    )  # fmt: skip
    assert usual.blocks < longer.blocks < on_gpu.blocks == 12
    assert on_gpu.copies == 0 < usual.copies < longer.copies
    assert usual.size == longer.size == on_gpu.size


@pytest.mark.parametrize(("bfloat16", "width", "copies"), [(1, 384, 6), (0, 384, 3), (1, 768, 3)])
def test_a_slower_run_caches_fewer_copies_which_it_could_not_use(bfloat16, width, copies):
    machine = Situation(1000, 60, 224**2, depth=12, width=width, room=10_000, bfloat16=bfloat16)
    assert tercet.TrainConfig(minutes=10).resolve(RECIPES["foundation"], machine).copies == copies


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("mirror", [True, False])
def test_the_photos_tell_which_flips_are_natural(tmp_path, mirror, upright):
    """Each photo is noise under a light from its top left corner, in every natural orientation."""
    random, light = np.random.default_rng(0), np.add.outer(*[np.linspace(90, 0, 42)] * 2)
    for number in range(120):
        photo = light + random.integers(70, size=light.shape)
        photo = photo[:, ::-1] if mirror and random.integers(2) else photo
        photo = photo if upright or random.integers(2) else photo[::-1, ::-1]
        (folder := tmp_path / f"{number // 4}").mkdir(exist_ok=True)
        Image.fromarray(photo.astype(np.uint8)).save(folder / f"{number}.png")
    recipe = plan_for(tmp_path, keep_near_duplicates=True, **SMALL).recipe
    assert (recipe.mirror, recipe.upright) == (mirror, upright)


@pytest.mark.parametrize(("mirror", "shape", "count"), [(1, 5, 8), (0, 5, 4), (1, 7, 4), (0, 7, 2)])
def test_without_an_up_the_symmetries_are_turns_and_mirror_only_if_allowed(mirror, shape, count):
    image = torch.rand(5, shape)
    expected = [image.rot90(turns) for turns in range(0, 4, 1 if shape == 5 else 2)]
    expected += [each.flip(1) for each in expected] * mirror
    recipe = replace(RECIPES["foundation"], mirror=bool(mirror), upright=False)
    allowed, random = allowed_symmetries(recipe, image.shape), np.random.default_rng(0)
    drawn = AugmentationParameters.draw(count, Augmentation(), allowed, random, allowed)
    found = drawn.apply(image.expand(count, 1, -1, -1))
    assert all(any(each.allclose(one[0], atol=1e-5) for one in found) for each in expected)


@pytest.mark.parametrize(("noise", "chosen"), [(0.82, "foundation"), (3, "reid")])
def test_auto_leaves_the_transformer_only_for_a_clear_gain(monkeypatch, caplog, noise, chosen):
    random, labels = np.random.default_rng(0), np.arange(120) // 4
    centres, others = random.normal(size=(30, 16))[labels], random.normal(size=(2, 120, 16))
    scores = {
        "foundation": tercet.evaluate_embeddings(centres + noise * others[0], labels),
        "reid": tercet.evaluate_embeddings(centres + 0.85 * others[1], labels),
    }
    assert scores["reid"].map > scores["foundation"].map
    monkeypatch.setattr(probes, "_tried", lambda network, splits, recipe: scores[recipe.name])
    assert list(scores)[probes.choose([(None, None, RECIPES[name]) for name in scores])] == chosen
    assert f"reid {scores['reid'].map:.1%}. So the recipe is {chosen}." in caplog.text


def test_too_few_photos_give_the_backbone_with_thresholds(few, tmp_path):
    for path in few.glob("*/0[34].png"):
        path.unlink()
    result = tercet.train(few, tmp_path / "m", size=42)
    model = tercet.Embedder.load(result.model)
    assert (result.ending, result.samples, model.calibration.identities) == ("untrained", 0, 3)
    assert result.verdict.startswith("Nothing was trained")
    assert "It takes about 100 photos to learn from" in result.verdict
    stock, paths = tercet.Embedder.load(f"timm:{result.config.backbone}@42"), list(few.glob("*/*"))
    assert model.embed(paths) == pytest.approx(stock.embed(paths), abs=1e-4)


def test_whitening_few_examples_keeps_the_directions_that_they_do_not_span():
    features = torch.randn(6, 40, generator=torch.Generator().manual_seed(0))
    projection = whitening(features, torch.ones(40), torch.arange(6) // 2, 16)
    assert torch.linalg.matrix_rank(projection) == 16
