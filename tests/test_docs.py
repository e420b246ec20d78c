import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example_runs(code, model, unseen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(unseen, "photos")
    shutil.copy(unseen / "symbol-100/01.png", "ana.jpg")
    shutil.copy(unseen / "symbol-100/02.png", "visitor.jpg")
    if "tercet.train(" not in code:
        shutil.copytree(model.location, "model")
    exec(code, names := {})
    assert names.keys() & {"loss", "result", "scores", "model", "match"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
