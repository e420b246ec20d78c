import numpy as np
import pytest

import tercet
from tercet.data.dataset import Dataset
from tercet.evaluation import suspects
from tercet.model.embedded import Embedded


def test_check_finds_wrong_labels_and_one_identity_under_two_names(run, model, symbols, tmp_path):
    paths = sorted(symbols.glob("*/*"))
    labels = [path.parent.name for path in paths]
    wrong = range(20, 480, 25)
    for row in wrong:
        labels[row] = paths[(row + 203) % 480].parent.name
    labels[:4] = ["<b>twin</b>"] * 4
    rows = [f"{path},{label}" for path, label in zip(paths, labels, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *rows]))
    words = "check", tmp_path / "t.csv", "--model", model.location
    result = run.json(*words, "--report", tmp_path / "r.html")
    top = {each["path"]: each["looks_like"] for each in result["wrong_labels"][: len(wrong) + 3]}
    assert (
        sum(top.get(str(paths[row])) == paths[row].parent.name for row in wrong) >= len(wrong) - 1
    )
    assert set(result["look_alikes"][0]["identities"]) == {"<b>twin</b>", "symbol-000"}
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (page.count("<img") > 100, "<b>" in page) == (True, False)
    assert "symbol-000" in run(*words).out
    assert tercet.check(tmp_path / "t.csv").wrong_labels is None


@pytest.mark.parametrize("seed", range(5))
def test_leads_equal_brute_force(seed, monkeypatch):
    monkeypatch.setattr(suspects, "FEWEST", 99)
    monkeypatch.setattr(suspects, "SCORES_AT_ONCE", 50)
    random = np.random.default_rng(seed)
    labels, rows = random.integers(12, size=40), random.normal(size=(40, 6)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)

    def distance(row, label):
        centre = rows[(labels == label) & (np.arange(40) != row)].sum(0)
        return np.square(rows[row] - centre / np.linalg.norm(centre)).sum()

    expected = {
        str(row): distance(row, own) - min(distance(row, other) for other in set(labels) - {own})
        for row, own in enumerate(labels)
        if (labels == own).sum() > 1
    }
    data = Dataset("", list(map(str, range(40))), list(map(str, labels)))
    wrong, _ = suspects.find_suspects(Embedded(data, rows))
    assert {each.path: each.lead for each in wrong} == pytest.approx(expected, abs=1e-4)
    assert [each.lead for each in wrong] == sorted((each.lead for each in wrong), reverse=True)
