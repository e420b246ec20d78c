"""What a model's name stands for."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tercet.downloads import Published
from tercet.errors import TercetError
from tercet.model.folder import (
    ONNX,
    WEIGHTS,
    Architecture,
    ModelConfig,
    Seen,
    read_description,
)
from tercet.model.hub import download, is_hub_id
from tercet.model.photos import photos_folder
from tercet.model.preprocessing import Preprocessing
from tercet.model.runners import Function, FunctionRunner, OnnxRunner, Runner, grey_values
from tercet.model.sface import batched_graph
from tercet.model.thresholds import Calibration
from tercet.outputs import PathLike, recover

SFACE = Published(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
SFACE_COSINE = 0.363
PIXELS = ModelConfig(
    Architecture("pixels", 1024), Preprocessing(32, 32, grey=True), "pixels", "built in", "MIT"
)
FUNCTION = "function:"
_KINDS = (
    "A model is faces, photos, pixels, timm:NAME, or a folder that tercet wrote, or its hub id."
)


def open_model(
    model: PathLike, function: Function | None
) -> tuple[str, ModelConfig, Runner, Calibration | None, Seen]:
    """Where to find it again, and its parts."""
    name = os.fspath(model)
    if model == "pixels":
        return name, PIXELS, FunctionRunner(grey_values), None, Seen()
    if model == "faces":
        return name, *_sface(), None, Seen()
    if name.startswith("timm:"):
        from tercet.model.networks import TorchRunner
        from tercet.model.shapes import timm_network

        network = timm_network(name)
        return name, network.describe(), TorchRunner(network), None, Seen()
    if name.startswith(FUNCTION):
        raise TercetError(
            f"{name} is a Python function, so only Python can use it: pass it as the model."
        )

    location, folder = (name, photos_folder()) if model == "photos" else _find(model)
    with ThreadPoolExecutor(1) as reader:  # while the checksum is found
        graph = reader.submit((folder / ONNX).read_bytes)
        config, calibration, seen = read_description(folder)
    runner: Runner
    if (folder / ONNX).exists():
        weights = folder / WEIGHTS if (folder / WEIGHTS).exists() else None
        runner = OnnxRunner(graph.result(), name, weights)
    elif found := grey_values if config.weights == PIXELS.weights else function:
        runner = FunctionRunner(found)
    else:
        raise TercetError(
            f"{name} holds only the thresholds of {config.architecture.backbone}. In Python, "
            "load it with that function: Embedder.load(folder, function)."
        )
    return location, config, runner, calibration, seen


def _sface() -> tuple[ModelConfig, Runner]:
    config = ModelConfig(
        Architecture(f"onnx:{SFACE.name}", 128),
        Preprocessing(112, 112, faces=True),
        weights=SFACE.sha256,
        source=f"SFace (Zhong and others, 2021), from huggingface.co/{SFACE.repository}",
        licence="Apache-2.0",
        published_threshold=2 - 2 * SFACE_COSINE,
    )
    return config, OnnxRunner(batched_graph(SFACE.fetch()), SFACE.name)


def _find(model: PathLike) -> tuple[str, Path]:
    """Its location, and its folder on this machine."""
    recover(name := os.fspath(model))
    if Path(name).is_dir():
        return str(folder := Path(name).resolve()), folder
    if name.startswith("timm/"):
        raise TercetError(f"{name} is one of timm's backbones. Write it as timm:{name[5:]}.")
    if isinstance(model, str) and is_hub_id(name):
        return download(name)
    raise TercetError(f"There is no model folder at {name}. {_way_out(name)}")


def _way_out(name: str) -> str:
    if name.endswith(".onnx"):
        return f"For an ONNX file, run: tercet import {name} --out DIR"
    if re.fullmatch(r"[a-z][a-z\d_]*\d[a-z\d_]*(\.\w+)?|[a-z]+_\w+\.\w+", name):
        return f"If it is one of timm's backbones, write timm:{name}. {_KINDS}"
    return _KINDS
