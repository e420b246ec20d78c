"""Full disks, closed streams, and names that are not text."""

import json
import os
import subprocess
import sys

import pytest
from onnx_files import block_means

from tercet import Embedder
from tercet.model.restoring import restore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, and any bytes")


def in_a_shell(redirection, *words):
    command = "sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "tercet"
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run([*command, *words], capture_output=True, text=True, env=buffered)


@pytest.mark.parametrize("words", [["info", "pixels"], ["info", "pixels", "--json"], ["--help"]])
def test_output_on_a_full_disk_is_one_line_of_error(words):
    done = in_a_shell(">/dev/full", *words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "No space left" in done.stderr


@pytest.mark.parametrize(("redirection", "status"), [("2>&-", 0), ("2>/dev/full", 120)])
def test_notices_with_nowhere_to_go_leave_the_json_whole(few, redirection, status):
    """120 is Python's own status for a stream that it could not flush."""
    image = few / "symbol-200/01.png"
    done = in_a_shell(redirection, "verify", image, image, "--model", "pixels", "--json")
    assert (done.returncode, bool(json.loads(done.stdout)["advice"])) == (status, True)


def test_an_error_with_nowhere_to_go_stays_out_of_the_output():
    done = in_a_shell("2>&-", "info", "typo", "--json")
    assert (done.returncode, done.stdout) == (2, "")


def test_a_models_path_need_not_be_utf_8(run, model, few, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    model.save(folder := tmp_path / name)
    moved = Embedder.load(folder)
    assert restore(moved.config, moved.runner).describe().weights == model.config.weights
    block_means(tmp_path / "net.onnx")
    network = (tmp_path / "net.onnx").rename(tmp_path / f"{name}.onnx")
    imported = folder.with_suffix(".imported")
    run("import", network, "--out", imported, "--mean", 0, "--std", 1)
    both = "--model", folder, "--model", imported
    assert "caf\\udce9" in run("evaluate", few, *both, "--report", tmp_path / "r.html").out


def test_a_command_that_has_loaded_triton_exits_in_silence():
    pytest.importorskip("triton")
    program = "import triton; from tercet.cli import main; main(['--version'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
