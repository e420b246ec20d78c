import gc
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from filelock import FileLock
from huggingface_hub import constants as hub
from hypothesis import HealthCheck, settings

import tercet
from tercet.cli import main
from tercet.data.symbols import draw_symbols
from tercet.faces.yunet import YUNET

# PyTorch and its peers make millions of lasting objects, which Python would scan again and again.
gc.set_threshold(50_000, 20, 100)

# The hub's HTTP client overflows on a timeout of over 24 days, which is a way to ask for none.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 3600)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(hub.HF_HUB_ETAG_TIMEOUT)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# These train, download, compile, or start other programs.
COSTLY_FIXTURES = {"trained", "train", "browser", "database", "serving", "yunet"}
COSTLY_FILES = (
    "backbones", "commands", "distributed", "embedder", "examples", "faults", "foundation",
    "frameworks", "gpu", "in_a_loop", "intervals", "near_duplicates", "pack", "photos", "processes",
    "quantised", "train", "trainer",
)  # fmt: skip


def pytest_collection_modifyitems(items):
    for item in items:
        costly = item.path.stem.removeprefix("test_") in COSTLY_FILES or "triton" in item.name
        if not costly and COSTLY_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("quick")


@pytest.fixture(params=["numba", "torch", "triton"])
def device(request, monkeypatch):
    """Send the batch losses to each back end in turn, and give the device that it runs on."""
    from tercet.losses import backends

    if request.param == "triton":
        pytest.importorskip("triton")
    monkeypatch.setattr(backends, "choose", lambda rows: request.param)
    return "cuda" if request.param != "numba" and torch.cuda.is_available() else "cpu"


@pytest.fixture
def two_threads():
    """`make test` gives each of its processes only one."""
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.fixture(scope="session")
def symbols(tmp_path_factory):
    """60 identities with 8 images each. Tests must not change it."""
    folder = tmp_path_factory.mktemp("data") / "symbols"
    draw_symbols(folder, range(60), 8)
    return folder


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    """36 other identities with 5 images each. Tests must not change it."""
    folder = tmp_path_factory.mktemp("data") / "unseen"
    draw_symbols(folder, range(100, 136), 5)
    return folder


@pytest.fixture(scope="session")
def trained(symbols, tmp_path_factory, worker_id):
    """The first of the tests' processes that needs it trains it for all."""
    own = tmp_path_factory.getbasetemp()
    result = (own if worker_id == "master" else own.parent) / "trained/result.pickle"
    with FileLock(result.with_suffix(".lock")):
        if not result.exists():
            found = tercet.train(symbols, result.parent / "model", preset="glyphs", samples=40_000)
            result.write_bytes(pickle.dumps(found))
    return pickle.loads(result.read_bytes())


@pytest.fixture(scope="session")
def model(trained):
    return tercet.Embedder.load(trained.model)


@pytest.fixture
def few(tmp_path):
    """Three identities with four images each, for a test to change."""
    draw_symbols(tmp_path / "few", range(200, 203), 4)
    return tmp_path / "few"


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *words, status=0):
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        printed = self.capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    def json(self, *words):
        return json.loads(self(*words, "--json").out)

    def error(self, *words):
        return self(*words, status=2).err


@pytest.fixture
def run(capsys):
    return Command(capsys)


def missing(reason):
    """CI has everything, so there nothing may be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def outside_file(name):
    """A file that cannot be part of the project."""
    path = Path(
        os.environ.get("TERCET_TEST_DATA") or Path(__file__).parents[2] / "shared/data", name
    )
    if not path.is_file():
        missing(f"{name} is not in $TERCET_TEST_DATA")
    return path


@pytest.fixture
def yunet(tmp_path, monkeypatch):
    """A folder of published models that holds the face detector."""
    (tmp_path / "published").mkdir()
    monkeypatch.setenv("TERCET_MODELS", str(tmp_path / "published"))
    monkeypatch.setattr("tercet.faces.yunet.cache_folder", lambda: tmp_path / "published")
    return shutil.copyfile(outside_file(YUNET.name), tmp_path / "published" / YUNET.name)


@pytest.fixture(scope="session")
def orl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    subprocess.run(["tar", "-xf", outside_file("orl.tar.xz"), "-C", folder], check=True)
    return folder / "orl"


@pytest.fixture
def database():
    """The URL of a new, empty PostgreSQL database."""
    if not (url := os.environ.get("TERCET_TEST_POSTGRES")):
        missing("$TERCET_TEST_POSTGRES names no PostgreSQL server with pgvector")
    import psycopg

    name = f"tercet_test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        missing("no Chromium is on the PATH")
    from playwright.sync_api import sync_playwright

    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=camera)


@pytest.fixture
def serving():
    """Starts `tercet serve` on a free port, and gives its process, which has the `url`."""
    started = []

    def start(*words, python=sys.executable, **variables):
        command = [python, "-m", "tercet", "serve", *map(str, words), "--port", "0"]
        server = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | variables
        )
        started.append(server)
        line = server.stderr.readline()
        assert line.startswith("Serving"), line + server.stderr.read()
        server.url = re.search(r"http://[^/]+", line)[0]
        return server

    yield start
    for server in started:
        server.kill()
        server.wait()
