import json
import shutil

import numpy as np
import pytest


def test_the_demo_goes_from_drawings_to_names(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tercet.cli.demo.TRAINING", 40)
    (tmp_path / "tercet-demo").write_text("someone's file")
    printed = run("demo", "--minutes", 0.03).out
    assert [line.split()[2] for line in printed.splitlines() if line.startswith("$ ")] == [
        "train",
        "evaluate",
        "enroll",
        "identify",
    ]
    assert all(
        row in printed
        for row in ("raw pixels", "before training", "after training", "stranger-1.png")
    )
    assert len(run.json("gallery", "list", "tercet-demo-2/gallery.db")["identities"]) == 20


def test_train_prints_json_and_its_plan_apart(run, symbols, tmp_path):
    printed = run(
        "train", symbols, "--out", tmp_path / "m", "--preset", "glyphs", "--samples", 320, "--json"
    )
    result = json.loads(printed.out)
    assert (result["samples"], result["before"]["queries"], result["after"]["queries"]) == (
        320,
        80,
        80,
    )
    assert result["seconds"] > 0
    assert "validation  17%  80 images of 10 identities" in printed.err


def test_train_replaces_nothing_unasked_and_never_other_files(run, symbols, model, tmp_path):
    out = shutil.copytree(model.location, tmp_path / "model")
    assert "--overwrite" in run.error("train", symbols, "--out", out)
    (out / "people.db").write_text("precious")
    assert "people.db" in run.error("train", symbols, "--out", out, "--overwrite")
    assert "no part of a model" in run.error("train", symbols, "--out", symbols, "--overwrite")


def test_data_that_cannot_be_trained_on_is_explained(run, few, tmp_path):
    def error(data):
        return run.error("train", data, "--out", tmp_path / "m")

    assert "does not exist" in error(tmp_path / "nowhere")
    (tmp_path / "empty").mkdir()
    assert "holds no images" in error(tmp_path / "empty")
    shutil.copytree(few / "symbol-200", tmp_path / "one/Ana")
    assert "only one identity" in error(tmp_path / "one")
    for path in few.glob("*/0[234].png"):
        path.unlink()
    assert f"tercet enroll gallery.db {few}" in error(few)
    assert not (tmp_path / "m").exists()


def test_check_counts_and_finds(run, few):
    (few / "symbol-200/broken.jpg").touch()
    shutil.copy(few / "symbol-200/01.png", few / "symbol-201/copy.png")
    result = run.json("check", few)
    assert (result["images"], result["identities"]) == (13, 3)
    assert result["skipped"] == [
        {"path": str(few / "symbol-200/broken.jpg"), "reason": "the file is empty"}
    ]
    assert (
        result["duplicates"]
        == result["conflicts"]
        == [[str(few / "symbol-200/01.png"), str(few / "symbol-201/copy.png")]]
    )
    assert result["obstacle"] is None
    assert "only one identity" in run.json("check", few / "symbol-201")["obstacle"]
    assert "under different labels (1)" in run("check", few).out


def test_embed_writes_arrays_that_evaluate_takes(run, model, few, tmp_path):
    (few / "symbol-200/broken.jpg").write_text("<html>")
    words = "embed", few, "--model", model.location, "--out", tmp_path / "v.npz"
    printed = run(*words, "--json")
    assert (json.loads(printed.out)["images"], len(json.loads(printed.out)["skipped"])) == (12, 1)
    assert "broken.jpg" in printed.err
    with np.load(tmp_path / "v.npz") as arrays:
        assert arrays["embeddings"] == pytest.approx(model.embed(arrays["paths"]), abs=1e-5)
        assert arrays["labels"].tolist() == [f"symbol-{200 + i // 4}" for i in range(12)]
    assert "--overwrite" in run.error(*words)
    assert (
        run.json("evaluate", tmp_path / "v.npz")["map"]
        == run.json("evaluate", few, "--model", model.location)["map"]
    )


def test_evaluate_says_when_it_is_not_held_out_and_writes_its_files(run, model, symbols, tmp_path):
    words = "evaluate", symbols, "--model", model.location
    printed = run(
        *words, "--report", tmp_path / "r.html", "--table", tmp_path / "t.csv", "--k", 3
    ).out
    assert printed.startswith("This is not a held-out result")
    assert "This is not a held-out result" in (tmp_path / "r.html").read_text()
    assert run.json("evaluate", tmp_path / "t.csv", "--model", model.location)[
        "map"
    ] == pytest.approx(run.json(*words)["map"])
    assert run.json(*words, "--model", "pixels", "--report", tmp_path / "two.html")["differences"][
        "map"
    ]["exceeds_noise"]
    assert "--model" in run.error("evaluate", symbols)


def test_enrol_identify_and_manage(run, model, few, tmp_path):
    gallery, first, second = tmp_path / "g.db", few / "symbol-200/01.png", few / "symbol-201/01.png"
    assert "--model" in run.error("enroll", gallery, first, "--name", "Ana")
    assert "There is no gallery" in run.error("identify", gallery, first, "--model", "pixels")
    assert "gone.jpg" in run.error(
        "enroll", gallery, "gone.jpg", "--name", "A", "--model", "pixels"
    )
    assert not gallery.exists()
    assert (
        run.json("enroll", gallery, first, "--name", "[red]Ana", "--model", model.location)[
            "enrolled"
        ]
        == 1
    )
    assert run.json("enroll", gallery, few / "symbol-201", "--name", "Ben")["enrolled"] == 4

    rows = run.json("identify", gallery, first, tmp_path / "gone.jpg", few / "symbol-202")
    assert [row.get("identity", "error") for row in rows] == [
        "[red]Ana",
        "error",
        None,
        None,
        None,
        None,
    ]
    assert {"path", "box", "distance", "threshold", "candidates"} <= rows[0].keys()
    assert rows[1] == {"path": str(tmp_path / "gone.jpg"), "error": "no such file or directory"}
    assert [
        line.split()[1]
        for line in run("identify", gallery, first, few / "symbol-202/01.png").out.splitlines()[1:]
    ] == ["[red]Ana", "unknown"]
    assert "gone.jpg" in run.error("identify", gallery, tmp_path / "gone.jpg")
    assert "between 0 and 1" in run.error("identify", gallery, second, "--false-accepts", 5)

    run("gallery", "rename", gallery, "[red]Ana", "Ana")
    image = run.json("gallery", "list", gallery, "Ben")["images"][0]["id"]
    run("gallery", "remove", gallery, "Ben", "--image", image)
    assert run.json("gallery", "list", gallery) == {
        "identities": [{"name": "Ana", "images": 1}, {"name": "Ben", "images": 3}]
    }
    assert "gallery rebuild" in run.error("enroll", gallery, few, "--model", "pixels")
    assert run.json("gallery", "rebuild", gallery, "--model", "pixels")["images"] == 4


def test_verify_decides_only_with_a_calibration(run, model, few):
    first, other = few / "symbol-200/01.png", few / "symbol-201/01.png"
    assert run.json("verify", first, first, "--model", model.location)["same"] is True
    assert run("verify", first, other, "--model", model.location).out.startswith("different")
    printed = run("verify", first, first, "--model", "pixels")
    assert printed.out.startswith("undecided")
    assert "tercet calibrate" in printed.err


def test_info_shows_the_licence_and_the_results(run, model):
    assert "| after training |" in run("info", model.location).out
    assert run.json("info", "pixels")["licence"] == "MIT"


def test_a_file_name_cannot_drive_the_terminal(run, few):
    (few / "symbol-200/\x1b[2Jwipe.jpg").touch()
    printed = run("check", few).out
    assert "\x1b" not in printed
    assert "\\x1b[2Jwipe.jpg" in printed


def test_enrolments_that_would_mix_people_up_are_refused(run, few, tmp_path):
    gallery = tmp_path / "g.db"
    assert "--name NAME" in run.error("enroll", gallery, few / "symbol-200", "--model", "pixels")
    assert "3 subfolders" in run.error("enroll", gallery, few, "--name", "Bo", "--model", "pixels")
    assert "comes first" in run.error("enroll", few, gallery, "--model", "pixels")
    assert not gallery.exists()


def test_annotating_again_leaves_its_own_copies_out(run, model, few, tmp_path):
    run("enroll", tmp_path / "g.db", few, "--model", model.location)
    words = "identify", tmp_path / "g.db", few / "symbol-200", "--annotate", few / "symbol-200/out"
    assert len(run.json(*words)) == len(run.json(*words)) == 4
