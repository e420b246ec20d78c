import pytest

import tercet
from tercet.training.protocols import with_overrides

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
