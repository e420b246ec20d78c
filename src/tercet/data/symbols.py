"""Made-up handwritten symbols, so that a first run needs no data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tercet.outputs import PathLike

SIDE = 64
_OVERSAMPLING = 2
_ALONG = np.linspace(0, 1, 16)[:, None]
_BEZIER = np.array([1, 3, 3, 1]) * _ALONG ** np.arange(4) * (1 - _ALONG) ** np.arange(4)[::-1]


def draw_symbols(folder: PathLike, numbers: Iterable[int], images: int) -> list[Path]:
    """Draw each numbered symbol several times into a subfolder of its own, and return those."""
    made = []
    for number in numbers:
        random = np.random.default_rng(number)
        strokes = random.uniform(-1, 1, (random.integers(2, 5), 4, 2))
        made.append(Path(folder, f"symbol-{number:03}"))
        made[-1].mkdir(parents=True)
        for image in range(1, images + 1):
            _write(strokes, random).save(made[-1] / f"{image:02}.png", compress_level=1)
    return made


def _write(strokes: NDArray[Any], random: np.random.Generator) -> Image.Image:
    """One hand's version of some Bézier strokes: shaky, slanted, shifted, and with its own pen."""
    shaky = (
        strokes
        + random.normal(0, 0.07, strokes.shape)
        + random.normal(0, 0.04, (len(strokes), 1, 2))
    )
    slant = np.eye(2) + random.normal(0, 0.12, (2, 2))
    points = _BEZIER @ shaky @ slant * 0.34 + 0.5 + random.uniform(-0.14, 0.14, 2)
    side, pen = SIDE * _OVERSAMPLING, int(random.integers(3, 7))
    page = Image.new("L", (side, side), 255)
    for stroke in points * side:
        ImageDraw.Draw(page).line(stroke.ravel().tolist(), fill=0, width=pen, joint="curve")
    return page.reduce(_OVERSAMPLING)
