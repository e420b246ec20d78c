"""Every later version must open these files. They are never rewritten."""

import shutil
from pathlib import Path

import pytest

import tercet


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
