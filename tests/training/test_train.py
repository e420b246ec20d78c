import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tercet
from tercet.data.symbols import draw_symbols
from tercet.model import networks
from tercet.training import crops, loop
from tercet.training.augment import augment
from tercet.training.config import Augmentation, TrainConfig
from tercet.training.optimizer import Optimizer
from tercet.training.step import Stepper

STILL = Augmentation()


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Training without the export and the report, which take most of a short run's time."""
    monkeypatch.setattr(networks, "_to_onnx", lambda network: b"")
    monkeypatch.setattr("tercet.training.train.write_report", lambda *_, **__: None)

    def run(data, **settings):
        result = tercet.train(
            data,
            tmp_path / "model",
            overwrite=True,
            **{"preset": "glyphs", "samples": 1024, **settings},
        )
        return result, json.loads((tmp_path / "model/config.json").read_text())

    return run


def test_training_beats_pixels_and_its_start_on_held_out_identities(trained, model, unseen):
    assert trained.after.map > max(trained.before.map, trained.pixels.map) + 0.3
    assert trained.verdict.startswith("Training helped")
    assert (trained.after.held_out, trained.after.closed_set) == (True, False)
    assert tercet.evaluate(unseen, model).recall_at_1 > 0.8
    assert Path(trained.report).parent == Path(trained.model).parent
    recorded = {
        key: model.config.protocol[key] for key in ("margin", "mining", "reduction", "seed")
    }
    assert recorded == {"margin": 0.2, "mining": "semihard", "reduction": "active", "seed": 0}
    assert model.calibration.identities == 20


def test_the_default_preset_adapts_a_pretrained_backbone_to_the_images_shape(unseen, tmp_path):
    for path in sorted(unseen.glob("*/*"))[:60]:
        (tmp_path / "tall" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((32, 128)).save(tmp_path / "tall" / path.parent.name / path.name)
    result = tercet.train(tmp_path / "tall", out=tmp_path / "model", samples=128, size=48)
    model = tercet.Embedder.load(result.model)
    assert model.config.preprocessing.shape == (96, 24, 3)
    assert model.config.architecture.backbone == "timm:resnet18.tv_in1k"
    assert model.embed_data(result.after.query_set.data).embeddings == pytest.approx(
        result.after.query_set.embeddings, abs=1e-4
    )


def test_a_seed_repeats_a_run_from_memory_or_from_disk(train, symbols, monkeypatch):
    first, other = (train(symbols, seed=seed, device="cpu")[1]["weights"] for seed in (3, 4))
    monkeypatch.setattr(crops, "MEMORY_BYTES", 0)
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
    result, _ = train(tmp_path / "noise.csv", mining="hard", learning_rate=0.05, samples=60_000)
    assert result.ending == "collapsed"
    assert result.verdict.startswith("Training collapsed")


def test_nan_is_recognised_and_the_start_is_kept(train, symbols):
    result, _ = train(symbols, learning_rate=1e30)
    assert result.ending == "diverged"
    assert result.after.map == result.before.map


def test_ctrl_c_leaves_a_model(train, symbols, monkeypatch):
    step = Stepper.step

    def interrupted(self, done):
        if done > 0.6:
            raise KeyboardInterrupt
        return step(self, done)

    monkeypatch.setattr(Stepper, "step", interrupted)
    assert train(symbols)[1]["protocol"]["run"]["ending"] == "interrupted"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"margin": 0}, "With no margin"),
        ({"minutes": -1}, "--minutes must be above 0"),
        ({"minutes": float("nan")}, "--minutes must be above 0"),
        ({"minutes": 1, "samples": 5}, "not both"),
        ({"preset": "cats"}, "Unknown preset 'cats'"),
        ({"epochs": 3}, "Unknown setting 'epochs'"),
        ({"backbone": "resnet19"}, "no backbone named 'resnet19'"),
    ],
)
def test_bad_settings_are_named(symbols, tmp_path, settings, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.train(symbols, tmp_path / "model", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("shape", "symmetries"), [((8, 8), 8), ((8, 16), 4)])
def test_turns_change_an_identitys_images_alike(shape, symmetries):
    torch.manual_seed(0)
    image = torch.randperm(shape[0] * shape[1]).view(shape).float()
    turned = augment(
        image.expand(200, 1, *shape), torch.arange(200) // 2, STILL, TrainConfig(turns=True)
    ).round()
    assert torch.equal(turned[::2], turned[1::2])
    every = [each.rot90(k) for each in (image, image.flip(1)) for k in range(4)]
    assert all(any(torch.equal(found[0], each) for each in every) for found in turned)
    assert len(turned.unique(dim=0)) == symmetries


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
