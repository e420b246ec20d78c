"""Every later version must open these files. They are never rewritten."""

import io
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import tercet
from tercet.data.reading import read_data


def test_version_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "1")
    gallery, image = tercet.Gallery(folder / "gallery.db"), folder / "ana.png"
    assert [(each.name, each.images) for each in gallery.identities()] == [("Ana", 2), ("José", 1)]
    vector = [0.7251, 0.1798, 0.1760, 0.3169, -0.1748, -0.3871, 0.2050, 0.2967]
    assert gallery.model.embed(image)[0] == pytest.approx(vector, abs=1e-3)
    assert gallery.model.calibration.tail.at(0.01) == pytest.approx(0.14834, abs=1e-5)
    assert len(gallery.model.seen.calibration) == 24

    match = gallery.identify(image)
    assert match.identity == "Ana"
    assert [each.distance for each in match.candidates] == pytest.approx([0, 0.9848], abs=1e-3)
    assert gallery.enroll("Ana", image).already_enrolled == 1
    assert gallery.rebuild("pixels") == 3


def test_a_version_1_pack_opens_whole():
    data = read_data(Path(__file__).parent / "formats/1/pack")
    assert list(data.labels) == [name for name in "ABCDEFGé" for _ in range(4)]
    assert (list(data.groups[:2]), data.paths[5]) == (["0", "1"], "5.png")
    assert [Image.open(io.BytesIO(path.read())).getpixel((0, 0)) for path in data.paths] == list(
        range(32)
    )


def test_a_version_1_checkpoint_resumes(tmp_path):
    folder, steps = shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "1"), []
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 4))
    settings = {"preset": "glyphs", "size": 8, "strokes": False, "samples": 640, "images": 4}
    result = tercet.train(
        folder / "pack",
        folder / "run",
        backbone=module,
        resume=True,
        callback=steps.append,
        **settings,
    )
    assert (steps[0].samples, result.samples, result.ending) == (336, 640, "finished")
