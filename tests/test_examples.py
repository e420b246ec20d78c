import logging
import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("lab", sorted(ROOT.glob("examples/[0-9]*.py")), ids=lambda lab: lab.stem)
def test_a_lab_runs_on_the_public_api_and_has_its_section(lab, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(lab.parent)
    monkeypatch.delitem(sys.modules, "lab", raising=False)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["", "--small", "--picture", str(tmp_path / "picture.png")])
    level = logging.getLogger("tercet").level
    runpy.run_path(str(lab), run_name="__main__")
    logging.getLogger("tercet").setLevel(level)
    assert Image.open(tmp_path / "picture.png").width > 300
    assert not re.search(r"from tercet|tercet\._", lab.read_text(encoding="utf-8"))
    assert f"pictures/{lab.stem}.png" in (ROOT / "docs/labs.md").read_text(encoding="utf-8")
