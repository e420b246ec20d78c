from dataclasses import replace
from itertools import pairwise

import pytest

import tercet
from tercet.training.config import Situation, with_overrides
from tercet.training.recipes import RECIPES

TOML = """# a comment
preset = "glyphs"
minutes = 2
margin = [0.1, 0.5]
learning-rate = 0.002
identity_depth = 1
seed = 3
"""


@pytest.mark.parametrize("spell", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_file_gives_settings_and_named_ones_go_before_it(tmp_path, spell):
    (tmp_path / "run.toml").write_bytes(spell(TOML).encode())
    config, reading = with_overrides(tmp_path / "run.toml", None, {"samples": 9, "seed": 0})
    assert config == tercet.TrainConfig("glyphs", samples=9, margin=(0.1, 0.5), learning_rate=0.002)
    assert reading == tercet.Reading(identity_depth=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs = 3", "run.toml: Unknown setting 'epochs'"),
        ("preset = glyphs", "not TOML.*line 1"),
        ('minutes = "5"', "--minutes must be a number"),
        ("held-out = 0.1\nheld_out = 0.2", "twice"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(tercet.TercetError, match=message):
        with_overrides(tmp_path / "run.toml", None, {})


@pytest.mark.parametrize(
    "settings", [{"seed": 2, "margin": "0.3,0.1"}, {"preset": "photos", "size": 32}]
)
def test_a_models_protocol_repeats_its_run(train, run, symbols, tmp_path, settings):
    first = train(symbols, samples=320, device="cpu", **settings)[1]
    words = "train", symbols, "--out", tmp_path / "again", "--config", tmp_path / "model"
    run(*words, "--device", "cpu")
    assert tercet.Embedder.load(tmp_path / "again").config.weights == first["weights"]
    assert run.json(*words, "--seed", 0, "--overwrite")["config"]["seed"] == 0


def resolved(name, images=10_000, identities=600, continued=False, **settings):
    config = tercet.TrainConfig(**settings)
    situation = Situation(images, identities, 112**2, continued=continued, bfloat16=True)
    return config.resolve(config.applied_to(RECIPES[name]), situation)


@pytest.mark.parametrize("name", RECIPES)
def test_the_budget_changes_nothing_but_the_rate(name):
    short, long = (resolved(name, minutes=minutes) for minutes in (0.1, 600))
    assert replace(long, minutes=0.1, learning_rate=short.learning_rate) == short
    assert None not in vars(short).values()


@pytest.mark.parametrize(
    ("name", "settings", "rate"),
    [
        ("reid", {"samples": 20_000}, 1e-3),
        ("reid", {"samples": 160_000}, 5e-4),
        ("reid", {"minutes": 50}, 2e-4),
        ("reid", {"minutes": 50 * 20_000 / 6_500, "bfloat16": False}, 2e-4),
        ("reid", {"minutes": 50, "learning_rate": 0.1}, 0.1),
        ("finetune", {"identities": 30}, 1e-5),
        ("finetune", {"identities": 30, "continued": True}, 3e-6),
    ],
)
def test_the_rate_follows_the_epochs_and_the_identities(name, settings, rate):
    assert resolved(name, **settings).learning_rate == pytest.approx(rate)


@pytest.mark.parametrize("name", RECIPES)
def test_one_more_image_changes_no_setting_by_a_step(name):
    for fewer, more in pairwise(vars(resolved(name, images, 30)) for images in range(400, 2100)):
        changed = [key for key in fewer if fewer[key] != more[key]]
        assert set(changed) <= {"minutes", "samples", "learning_rate"}
        assert more["learning_rate"] == pytest.approx(fewer["learning_rate"], rel=0.05)


def test_mirror_images_are_averaged_only_where_they_show_one_identity():
    assert [resolved("reid-large", mirror=each).views for each in (None, False)] == [2, 1]
