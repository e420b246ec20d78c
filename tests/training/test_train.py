import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tercet
from tercet.data import collecting
from tercet.data.reading import read_data
from tercet.data.symbols import draw_symbols
from tercet.model.networks import TorchRunner
from tercet.model.restoring import restore
from tercet.processes import ALONE
from tercet.training import loop
from tercet.training.data import Splits
from tercet.training.initialisation import initialise
from tercet.training.trainer import Optimizer


def test_training_beats_pixels_and_its_start_on_held_out_identities(trained, model, unseen):
    assert trained.after.map > max(trained.before.map, trained.pixels.map) + 0.3
    assert "Training helped" in trained.verdict
    assert f"recognises {trained.after.open_set[-1].recognised:.0%} of their" in trained.verdict
    assert (trained.after.held_out, trained.after.closed_set) == (True, False)
    assert tercet.evaluate(unseen, model).recall_at_1 > 0.8
    assert Path(trained.report).parent == Path(trained.model).parent
    recorded = {
        key: model.config.protocol[key] for key in ("margin", "mining", "reduction", "seed")
    }
    assert recorded == {
        "margin": 0.2,
        "mining": "nearest-farther",
        "reduction": "active",
        "seed": 0,
    }
    assert model.calibration.identities == 20


def test_a_pretrained_backbone_is_adapted_to_the_images_shape(unseen, tmp_path):
    for path in sorted(unseen.glob("*/*"))[:60]:
        (tmp_path / "tall" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((32, 128)).save(tmp_path / "tall" / path.parent.name / path.name)
    result = tercet.train(
        tmp_path / "tall", out=tmp_path / "model", samples=128, size=48, backbone="resnet18.tv_in1k"
    )
    model = tercet.Embedder.load(result.model)
    assert model.config.preprocessing.shape == (96, 24, 3)
    assert model.config.architecture.backbone == "timm:resnet18.tv_in1k"
    assert model.embed_data(result.after.query_set.data).embeddings == pytest.approx(
        result.after.query_set.embeddings, abs=1e-4
    )


def test_a_seed_repeats_a_run_from_memory_or_from_disk(train, symbols, monkeypatch):
    first, other = (train(symbols, seed=seed, device="cpu")[1]["weights"] for seed in (3, 4))
    monkeypatch.setattr(collecting, "MEMORY_BYTES", 0)
    assert train(symbols, seed=3, device="cpu")[1]["weights"] == first != other


def test_the_time_budget_ends_the_schedule(train, symbols, monkeypatch):
    clock, rates = iter(range(10_000)), []
    monkeypatch.setattr(loop, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))
    monkeypatch.setattr(Optimizer, "step", lambda self, rate: rates.append(rate))
    train(symbols, samples=None, minutes=0.5, learning_rate=0.01)
    assert len(rates) == 30
    assert rates[0] < 0.001 > rates[-1]
    assert max(rates) == pytest.approx(0.01, rel=0.05)


def test_a_few_classes_are_trained_as_a_closed_set(train, tmp_path):
    draw_symbols(tmp_path / "three", range(3), 12)
    result, _ = train(tmp_path / "three")
    assert result.after.closed_set
    assert not (tmp_path / "model/calibration.json").exists()
    assert not result.config.turns
    assert len(result.after.gallery_set.data) == result.split["train"]["images"] == 24


def test_unreadable_images_and_copies_are_left_out_and_named(train, symbols, tmp_path):
    data = shutil.copytree(symbols, tmp_path / "data")
    (data / "symbol-000/01.png").write_text("broken")
    shutil.copy(data / "symbol-001/01.png", data / "symbol-002/copy.png")
    result, _ = train(data)
    assert [each.path for each in result.skipped] == [str(data / "symbol-000/01.png")]
    assert result.duplicates == [
        [str(data / "symbol-001/01.png"), str(data / "symbol-002/copy.png")]
    ]
    assert sum(result.split[part]["images"] for part in ("train", "validation", "test")) == 478


def test_batch_hard_on_random_labels_is_recognised_as_collapse(train, symbols, tmp_path):
    paths = np.random.default_rng(0).permutation(sorted(symbols.glob("*/*")))
    (tmp_path / "noise.csv").write_text(
        "path,label\n" + "".join(f"{path},{i // 8}\n" for i, path in enumerate(paths))
    )
    result, _ = train(
        tmp_path / "noise.csv", mining="hard", centres=0, learning_rate=0.05, samples=60_000
    )
    assert result.ending == "collapsed"
    assert result.verdict.startswith("Training collapsed")


def test_nan_is_recognised_and_the_start_is_kept(train, symbols):
    result, _ = train(symbols, learning_rate=1e30)
    assert result.ending == "diverged"
    assert result.after.map == result.before.map


def test_running_out_of_active_triplets_is_explained(train, few):
    result, _ = train(few, samples=100_000, augment=0, mining="all", centres=0)
    assert (result.ending, result.samples < 50_000) == ("exhausted", True)
    assert "no active triplets left" in result.verdict


def test_weights_that_do_worse_than_the_start_are_never_handed_over(train, model, unseen):
    result, config = train(unseen, backbone=model.location, learning_rate=0.5, samples=400)
    assert config["weights"] == model.config.weights
    assert "the model is the starting network" in result.verdict


@pytest.mark.parametrize(
    ("checks", "kept"),
    [((0.5, 0.9, 0.6, 0.7), 640), ((0.9, 0.8, 0.89, 0.88), 1280), ((0.9, 0.88, 0.86, 0.84), 640)],
)
def test_the_last_check_within_the_noise_of_the_best_is_kept(
    train, symbols, monkeypatch, checks, kept
):
    """With ten identities to validate on, an error of 0.1 may grow to 0.13."""
    scores = iter([0.1, *checks, 0.9])
    monkeypatch.setattr(Splits, "validate", lambda *_: next(scores))
    assert train(symbols, samples=1280)[1]["protocol"]["run"]["kept"] == kept


def test_a_model_trains_further_and_is_tested_on_identities_new_to_it(train, model, symbols):
    result, config = train(symbols, backbone=model.location, preset=None, seed=5)
    assert (result.config.preset, result.after.seen_in_training) == ("glyphs", 0)
    assert result.before.map > 0.8
    assert config["protocol"]["backbone"] == "model"


def test_training_further_keeps_no_mirror(few, tmp_path):
    tercet.train(few, tmp_path / "m", recipe="glyphs", preset="photos", mirror=False, samples=8)
    mirrors = [
        plan_for(few, backbone=tmp_path / "m", mirror=each).recipe.mirror for each in (None, True)
    ]
    assert mirrors == [False, True]


def test_a_users_own_module_becomes_an_ordinary_model(symbols, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(1568, 16))
    first = module[0].weight.clone()
    result = tercet.train(symbols, tmp_path / "m", backbone=module, preset="glyphs", samples=8000)
    assert result.gain["map"].value > 0.05
    assert torch.equal(module[0].weight, first)
    found = tercet.Embedder.load(result.model).embed_data(result.after.query_set.data)
    assert found.embeddings == pytest.approx(result.after.query_set.embeddings, abs=1e-4)
    with pytest.raises(tercet.TercetError, match=r"shape \(N, 3, 80, 80\)"):
        tercet.train(symbols, tmp_path / "other", backbone=module)


@pytest.mark.parametrize("loss", ["triplet", "contrastive"])
@pytest.mark.parametrize("mining", ["all", "hard", "semihard", "nearest-farther", "random"])
def test_each_loss_learns_with_each_mining_rule(train, symbols, loss, mining):
    result, _ = train(symbols, loss=loss, mining=mining, centres=0, samples=4000, size=16)
    assert result.gain["map"].value > 0.02


def test_validation_chooses_among_margins_as_if_each_had_run_alone(train, symbols):
    result, config = train(symbols, margin="0.1,0.5", device="cpu")
    best = max(result.trials, key=lambda each: each.validation_map)
    assert ([each.margin for each in result.trials], result.samples) == ([0.1, 0.5], 2240)
    assert result.config.margin == config["protocol"]["margin"] == best.margin
    assert train(symbols, margin=best.margin, device="cpu")[1]["weights"] == config["weights"]


def test_every_step_goes_to_the_log_and_to_the_callback(train, symbols):
    result, _ = train(symbols, callback=(steps := []).append)
    logged = [json.loads(line) for line in Path(result.log).read_text().splitlines()]
    assert logged == [vars(each) for each in steps]
    assert [each.samples for each in steps] == list(range(160, 1121, 160))
    assert all(each.easy + each.semihard + each.hard == pytest.approx(1) for each in steps)
    assert sum(each.validation_map is not None for each in steps) == 4


def plan_for(data, **settings):
    return initialise(read_data(data), tercet.TrainConfig(**settings), torch.device("cpu"), ALONE)


@pytest.mark.parametrize(
    ("reid", "finetune", "chosen"),
    [(0.6, 0.63, "reid"), (0.6, 0.65, "finetune"), (1, 1, "finetune")],
)
def test_auto_takes_the_cheaper_recipe_unless_validation_says_otherwise(
    few, monkeypatch, caplog, reid, finetune, chosen
):
    def on_validation(splits, network, bfloat16):
        return SimpleNamespace(map=finetune if network.architecture.last_stage else reid)

    monkeypatch.setattr(Splits, "on_validation", on_validation)
    assert plan_for(few, size=16, backbone="resnet18.tv_in1k").recipe.name == chosen
    assert f"reid {reid:.1%}, finetune {finetune:.1%}. So the recipe is {chosen}." in caplog.text


@pytest.mark.parametrize(
    ("settings", "side"),
    [({"minutes": 0.1}, 80), ({"minutes": 600}, 80), ({"recipe": "reid-large"}, 96)],
)
def test_the_recipe_sets_the_inputs_size_and_the_budget_does_not(few, settings, side):
    plan = plan_for(few, last_stage=False, **settings)
    assert plan.start.inputs.preprocessing.shape == (side, side, 3)


def test_a_convolutional_backbone_learns_and_beats_the_stock_backbone(train, symbols):
    settings = {"preset": None, "backbone": "resnet18.tv_in1k", "size": 32}
    idle, _ = train(symbols, **settings, recipe="reid", samples=64, learning_rate=1e-9)
    learned, _ = train(symbols, **settings, samples=2560)
    assert learned.config.recipe == "reid"
    assert learned.trials[0].validation_map > idle.trials[0].validation_map + 0.2
    assert learned.gain["map"].interval[0] > 0.15
    card = Path(learned.model, "README.md").read_text()
    assert "Source: fine-tuned from timm:resnet18.tv_in1k" in card


def test_a_backbone_without_its_last_stage_is_saved_and_trains_further(unseen, tmp_path):
    first = tercet.train(unseen, tmp_path / "first", recipe="reid-large", samples=640, size=48)
    assert (first.config.last_stage, first.config.frozen_statistics) == (False, False)
    model = tercet.Embedder.load(first.model)
    crops = np.stack([model.config.preprocessing(path) for path in unseen.glob("*/01.png")])
    again = TorchRunner(restore(model.config, model.runner))(crops)
    assert model.embed_crops(crops) == pytest.approx(again, abs=1e-4)
    assert (model.config.architecture.last_stage, model.dimension) == (False, 512)
    assert model.embed_crops(crops[:, :, ::-1].copy()) == pytest.approx(again, abs=1e-4)

    further = tercet.train(unseen, tmp_path / "further", backbone=first.model, samples=128)
    assert further.before.map == pytest.approx(first.after.map, abs=0.01)
    assert tercet.Embedder.load(further.model).dimension == 512


def test_the_projection_that_is_fitted_last_whitens_what_the_loss_saw(unseen):
    plan = plan_for(unseen, recipe="reid", samples=64, size=48, augment=0, bfloat16=False)
    network, inputs = plan.network, plan.splits.training.sample(2048, 4)
    rows = np.resize(np.arange(len(inputs)), 640)
    images, labels = network.load(inputs.read(rows)), inputs.data.codes()[rows]
    with torch.no_grad():
        network.neck.weight.uniform_(0.5, 2)
        network.neck.running_var.uniform_(0.001, 0.01)
        seen = network.neck(network.features(images)).double().numpy()
        found = plan.whitened(network)(images).numpy()

    # 120 pictures span fewer than 512 directions, so the cosines are Mahalanobis's exactly.
    means = np.stack([seen[labels == each].mean(0) for each in labels])
    within, seen = np.cov((seen - means).T), seen - seen.mean(0)
    products = seen @ np.linalg.solve(within + within.diagonal().mean() * np.eye(768), seen.T)
    lengths = products.diagonal() ** 0.5
    np.testing.assert_allclose(found @ found.T, products / np.outer(lengths, lengths), atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"margin": 0}, "With no margin"),
        ({"minutes": -1}, "--minutes must be above 0"),
        ({"minutes": float("nan")}, "--minutes must be above 0"),
        ({"minutes": 1, "samples": 5}, "not both"),
        ({"margin": "0.1,big"}, "--margin takes numbers"),
        ({"samples": 1.5}, "--samples must be a whole number"),
        ({"mirror": "no"}, "--mirror must be true or false"),
        ({"backbone": "pixels"}, "Add --freeze"),
        ({"preset": "cats"}, "Unknown preset 'cats'"),
        ({"recipe": "cats"}, "Unknown recipe 'cats'"),
        ({"recipe": "reid", "freeze": True}, "Leave --freeze out"),
        ({"preset": "glyphs", "last_stage": False}, "another last stage"),
        ({"epochs": 3}, "Unknown setting 'epochs'"),
        ({"minuts": 3}, "Is it 'minutes'"),
        ({"backbone": "resnet19"}, "no backbone named 'resnet19'"),
    ],
)
def test_bad_settings_are_named(symbols, tmp_path, settings, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.train(symbols, tmp_path / "model", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("freeze", [False, True])
def test_a_network_too_large_to_save_is_refused_before_training(few, tmp_path, monkeypatch, freeze):
    monkeypatch.setattr("tercet.model.networks.MOST_BYTES", 40_000_000)  # ResNet-18 has 45 MB
    with pytest.raises(tercet.TercetError, match="less than 2 GB"):
        tercet.train(few, tmp_path / "model", backbone="resnet18.tv_in1k", freeze=freeze)
    assert list(tmp_path.iterdir()) == [few]


@pytest.mark.parametrize("base", ["pixels", "trained"])
def test_a_head_on_a_frozen_model_is_an_ordinary_model(train, model, unseen, tmp_path, base):
    result, config = train(
        unseen, freeze=True, backbone=model.location if base == "trained" else base
    )
    adapted = tercet.Embedder.load(result.model)
    assert adapted.embed_data(result.after.query_set.data).embeddings == pytest.approx(
        result.after.query_set.embeddings, abs=1e-4
    )
    assert np.isin(model.seen.training, adapted.seen.training).all() == (base == "trained")
    assert str(tmp_path.parent) not in json.dumps(config)


def test_a_frozen_backbone_takes_a_size(few):
    plan = plan_for(few, freeze=True, size=32)
    assert plan.start.base.config.preprocessing.shape == (32, 32, 3)
    assert plan.splits.training.read(np.arange(2)).shape == (2, 512)


def test_the_faces_preset_aligns_faces_for_any_frozen_model(orl, yunet, tmp_path):
    for name in ("s1", "s2"):
        shutil.copytree(orl / name, tmp_path / "people" / name)
    settings = {"preset": "faces", "freeze": True, "backbone": "pixels", "samples": 16}
    result = tercet.train(tmp_path / "people", tmp_path / "m", **settings)
    with pytest.raises(tercet.FaceError):
        tercet.Embedder.load(result.model).embed(np.zeros((99, 99, 3), np.uint8))
