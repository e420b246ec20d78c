"""Turning and scaling a face so that its landmarks lie where face models expect them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.faces.face import Face

# ArcFace's places for the five landmarks in a crop of 112 × 112, which SFace shares, as x + iy.
TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)


def similarity(face: Face, side: int, margin: float) -> tuple[complex, complex]:
    """The a and b for which a·z + b brings the landmarks nearest to the template."""
    source = face.landmarks @ np.array([1, 1j])
    target = (TEMPLATE / 112 + margin * (1 + 1j)) / (1 + 2 * margin) * side
    centred = source - source.mean()
    a = np.vdot(centred, target) / np.vdot(centred, centred)
    return complex(a), complex(target.mean() - a * source.mean())


def align(image: Image.Image, face: Face, side: int, margin: float) -> NDArray[Any]:
    """The square crop, with `margin` of its usual width added on each side."""
    a, b = similarity(face, side, margin)
    # Only what the crop can reach is copied. A large face is averaged down, or it would alias.
    centre, reach = (side * (0.5 + 0.5j) - b) / a, 0.75 * side / abs(a)
    factor = max(int(1 / abs(a)), 1)
    left, top = (max(int(middle - reach), 0) for middle in (centre.real, centre.imag))
    right, bottom = (
        min(int(middle + reach) + 1, end)
        for middle, end in zip((centre.real, centre.imag), image.size, strict=True)
    )
    part = image.crop((left, top, max(right, left + 1), max(bottom, top + 1))).reduce(factor)
    a, b = a * factor, b + a * (complex(left, top) + (factor - 1) * (0.5 + 0.5j))
    matrix = np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])
    return cv2.warpAffine(np.asarray(part), matrix, (side, side), flags=cv2.INTER_LINEAR)
