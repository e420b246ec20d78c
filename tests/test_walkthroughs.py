"""The walk-throughs' commands, as printed, on drawn symbols and with a small model for each."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


class Walk:
    """Takes a page's commands in turn. `standing_in` has the words to replace."""

    def __init__(self, run, page, standing_in):
        blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
        lines = re.findall(r"^tercet (.*)", "".join(blocks), re.MULTILINE)
        self.run, self.standing_in = run, standing_in
        self.left = [shlex.split(line, comments=True) for line in lines]

    def __call__(self, command, *more):
        words = self.left.pop(0)
        assert words[0] == command
        return self.run.json(*(self.standing_in.get(word, word) for word in words), *more)


@pytest.fixture
def follow(run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    walks = []

    def start(page):
        walks.append(Walk(run, page, dict.fromkeys(["faces", "photos"], model.location)))
        return walks[-1]

    yield start
    assert not any(walk.left for walk in walks)


@pytest.fixture
def put(unseen):
    def copy(identity, image, target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(unseen / f"symbol-{100 + identity}/{image + 1:02}.png", target)

    return copy


def edit(table, change):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with Path(table).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | change(row) for row in rows)


def nearest(answers):
    return [each["candidates"][0]["identity"] for each in answers]


def test_a_first_enrolment_without_a_model_suggests_some(run, few, tmp_path):
    message = run.error("enroll", tmp_path / "new.db", few)
    assert "--model faces" in message
    assert "--model photos" in message


def test_a_household(follow, put):
    step, family = follow("household.md"), ["Ana", "Ben", "Cy", "Dee"]
    for identity, name in enumerate(family):
        put(identity, 0, f"family/{name}.jpg")
        for image in (2, 3, 4):
            put(identity, image, f"album/{name}-{image}.jpg")
    put(0, 1, "door/monday.jpg")
    put(9, 0, "door/tuesday.jpg")

    assert step("enroll")["identities"] == 4
    monday, tuesday = step("identify")
    assert nearest([monday]) == ["Ana"]
    assert tuesday["identity"] is None
    assert len(list(Path("out").iterdir())) == 2
    assert sum(map(len, step("cluster")["clusters"])) == 12
    edit("album.csv", lambda row: {"label": Path(row["path"]).stem.partition("-")[0]})
    assert step("enroll")["enrolled"] == 12
    assert step("identify")[0]["identity"] == "Ana"
    assert step("verify")["same"] is False
    step("gallery")
    assert "Dee" not in step.run("gallery", "list", "family.db").out


def test_a_shop(follow, put):
    step, products = follow("shop.md"), [f"product-{number}" for number in range(10)]
    for identity, name in enumerate(products):
        for image in range(3):
            put(identity, image, f"products/{name}/{image}.jpg")
    for identity in range(11):
        put(identity, 3, f"today/{identity + 1:02}.jpg")

    assert step("enroll")["enrolled"] == 30
    answers = step("identify")
    assert sum(map(str.__eq__, nearest(answers), products, strict=False)) >= 9
    looser = step("identify")
    assert all(b["threshold"] > a["threshold"] for a, b in zip(answers, looser, strict=True))
    assert {each["status"] for each in step("identify")} == {"named"}
    edit("today.csv", lambda row: {"identity": "Carrots"} if "11.jpg" in row["path"] else {})
    assert step("enroll")["enrolled"] == 1 + sum(each["status"] == "named" for each in answers[:10])
    assert step("gallery")["recognised"] > 0.5


def test_a_herd(follow, put, symbols):
    step = follow("herd.md")
    shutil.copytree(symbols, "cows")
    for identity in range(12):
        for image in range(3 * (identity < 10)):
            put(identity, image, f"known/{identity:03}/{image}.jpg")
        put(identity, 3, f"today/{identity:02}.jpg")

    assert step("check")["identities"] == 60
    assert step("train", "--preset", "glyphs", "--samples", 2000)["verdict"]
    assert step("enroll")["identities"] == 10
    assert len(step("identify")) == 12
    assert len(step("review")["photos"]) == 12
    step("review")
    assert len(Path("today.csv").read_text("utf-8").splitlines()) == 1 + 12


def test_signatures(follow, put):
    step = follow("signatures.md")
    for identity in range(12):  # the forger draws another symbol
        for image in range(4):
            put(identity, image, f"genuine/{identity}/{image}.png")
            put(identity + 12, image, f"forged/{identity}/{image}.png")
    for identity, name in enumerate(["Ana", "Ben", "Cy"], 30):
        for image in range(4):
            put(identity, image, f"specimens/{name}/{image}.png")
    put(30, 4, "cheque.png")
    put(35, 0, "forgery.png")

    assert step("evaluate")["impostors"]["equal_error_rate"] < 0.3
    assert step("calibrate")["impostors"] == 48
    assert step("enroll")["identities"] == 3
    cheque, forgery = step("verify"), step("verify")
    assert (cheque["same"], forgery["same"]) == (True, False)
