"""Ways to run a model's weights without PyTorch."""

import shutil
from pathlib import Path
from typing import Protocol

import numpy as np

from tercet.data.preprocessing import Floats, Pixels
from tercet.model.folder import ONNX, WEIGHTS


class Runner(Protocol):
    def __call__(self, crops: Pixels) -> Floats:
        """One row for each of the (N, height, width, channels) crops, of any length."""

    def save(self, folder: Path) -> None:
        """Write the weights into a model folder."""


class PixelRunner:
    def __call__(self, crops: Pixels) -> Floats:
        rows = crops.reshape(len(crops), -1).astype(np.float32)
        rows[~rows.any(axis=1)] = 1  # black has the direction of every other flat grey
        return rows

    def save(self, folder: Path) -> None:
        """There are no weights."""


class OnnxRunner:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Once a batch is done, the cores are needed for decoding the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._folder = folder
        # Given bytes and no path, a graph cannot pull in other files as its external data.
        graph = (folder / ONNX).read_bytes()
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, crops: Pixels) -> Floats:
        images = crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return self._session.run(None, {"images": images})[0]  # type: ignore[no-any-return]

    def save(self, folder: Path) -> None:
        for name in (ONNX, WEIGHTS):
            if (self._folder / name).exists():
                shutil.copyfile(self._folder / name, folder / name)
