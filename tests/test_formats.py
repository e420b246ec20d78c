"""Every later version must open these files. They are never rewritten."""

import io
import json
import shutil
from pathlib import Path

import psycopg
import pytest
import torch
from PIL import Image, ImageOps

import tercet
from tercet.data.images import read_image
from tercet.data.reading import read_data

FORMATS = Path(__file__).parent / "formats"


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
    assert gallery.audit().images == gallery.copy(tmp_path / "copy.db") == 3
    # Reading has written nothing, so it works on a read-only disk too.
    assert (folder / "gallery.db").read_bytes() == (FORMATS / "1/gallery.db").read_bytes()
    assert gallery.enroll("Ana", image).already_enrolled == 1
    assert gallery.rebuild("pixels") == 3


def on_a_server(folder, request):
    with psycopg.connect(url := request.getfixturevalue("database")) as db:
        db.execute((folder / "gallery.sql").read_text(encoding="utf-8"))
    return url


def contents(gallery):
    return [
        (each.name, image, gallery.picture(each.name, image.id))
        for each in gallery.identities()
        for image in gallery.images(each.name)
    ]


@pytest.mark.parametrize("kind", ["file", "server"])
def test_the_first_write_migrates_a_gallery_and_loses_nothing(kind, request, tmp_path):
    folder = shutil.copytree(FORMATS / "1", tmp_path / "1")
    path, image = folder / "gallery.db", folder / "ana.png"
    expected = contents(tercet.Gallery(path))
    path = on_a_server(folder, request) if kind == "server" else path
    reader, writer = (tercet.Gallery(path, folder / "model") for _ in range(2))
    before = reader.identify(image)
    assert (contents(reader), before.identity) == (expected, "Ana")

    assert writer.rename("José", "Pepe") == writer.rename("Pepe", "José") == 1
    assert (contents(reader), reader.identify(image)) == (expected, before)
    assert writer.enroll("Ben", ImageOps.mirror(Image.open(image))).enrolled == 1
    assert writer.remove("Ana") == 2
    with writer._store.transaction() as db:
        assert db.execute("SELECT name FROM {identities} ORDER BY 1").fetchall() == [
            ("Ben",),
            ("José",),
        ]
        assert db.value("SELECT count(*) FROM {images} WHERE decoy IS NULL") == 0


@pytest.mark.parametrize("kind", ["file", "server"])
def test_version_2_opens_whole(kind, request, tmp_path):
    folder = shutil.copytree(FORMATS / "2", tmp_path / "2")
    gallery = tercet.Gallery(
        on_a_server(folder, request) if kind == "server" else folder / "gallery.db",
        folder / "model",
    )
    stored = json.loads((folder / "distances.json").read_text())
    assert gallery.model.config.preprocessing.levels
    assert gallery.model.calibration.baseline.damaged.shape == (16, gallery.model.dimension)
    assert [(each.name, each.images) for each in gallery.identities()] == [("Ana", 2), ("José", 1)]
    match = gallery.identify(folder / "visitor.png")
    assert [each.distance for each in match.candidates] == pytest.approx(stored, abs=1e-3)
    assert gallery.enroll("Ben", folder / "visitor.png").enrolled == 1
    assert (gallery.picture("Ana") is None, gallery.picture("Ben") is None) == (False, True)


def test_a_calibration_opens_with_its_forgeries_and_learned_identities(tmp_path):
    folder = shutil.copytree(FORMATS / "2/model", tmp_path / "model")
    shutil.copy(FORMATS / "2/full-calibration.json", folder / "calibration.json")
    found = tercet.Embedder.load(folder).calibration
    distances = found.tail.at(0.01), found.learned.at(0.01), found.forgeries.threshold(0.1, 2).value
    assert distances == pytest.approx((0.16926, 0.08720, 0.28033), abs=1e-5)


def test_a_stored_gallery_knows_its_calibration_in_another_folder(tmp_path, caplog):
    gallery = shutil.copy(FORMATS / "2/gallery.db", tmp_path)
    model = shutil.copytree(FORMATS / "2/model", tmp_path / "elsewhere")
    assert tercet.Gallery(gallery, model).identify(FORMATS / "2/visitor.png").candidates
    assert "thresholds" not in caplog.text


def test_a_version_1_pack_opens_whole():
    data = read_data(Path(__file__).parent / "formats/1/pack")
    assert list(data.labels) == [name for name in "ABCDEFGé" for _ in range(4)]
    assert (list(data.groups[:2]), data.paths[5]) == (["0", "1"], "5.png")
    assert [Image.open(io.BytesIO(path.read())).getpixel((0, 0)) for path in data.paths] == list(
        range(32)
    )


def test_a_version_2_pack_opens_with_its_boxes():
    data = read_data(FORMATS / "2/pack")
    assert (list(data.labels), data.paths[1]) == (list("AAéé"), "sheet.png#xywh=8,0,8,8")
    greys = [read_image(path, 8).convert("L").getextrema() for path in data.paths]
    assert greys == [(0, 0), (60, 60), (120, 120), (180, 180)]


def test_a_review_opens_with_its_uploads_and_decisions(tmp_path):
    folder = shutil.copytree(FORMATS / "2", tmp_path / "2")
    review = tercet.Review(tercet.Gallery(folder / "gallery.db"))
    assert [each.status == "dismissed" for each in review.outcomes()] == [False, True]
    assert review.undo().action == "dismiss"
    assert review.confirm([1, 2], "Ben").names == ["Ben"]


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_checkpoint_resumes(version, tmp_path):
    formats, steps = Path(__file__).parent / "formats", []
    folder = shutil.copytree(formats / version, tmp_path / version)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 4))
    settings = {"preset": "glyphs", "size": 8, "strokes": False, "samples": 640, "images": 4}
    result = tercet.train(
        formats / "1/pack",
        folder / "run",
        backbone=module,
        resume=True,
        callback=steps.append,
        **settings,
    )
    assert (steps[0].samples, result.samples, result.ending) == (336, 640, "finished")
