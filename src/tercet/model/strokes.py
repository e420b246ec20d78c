"""Framing a drawing by its ink, so that where and how large it was drawn matters little."""

import numpy as np
from PIL import Image

# The frame reaches this many standard deviations of the ink to each side of its centre.
REACH = 2.9
# Position and size are undone only so far, since some symbols differ in nothing else: c and C.
STRENGTH = 0.85
# What is fainter than this share of the strongest ink is the paper's own noise.
FAINT = 0.25
SMALLEST, LARGEST = 0.15, 1.25


def framed(image: Image.Image) -> Image.Image:
    """The part of a grey image around its ink, which may be dark or light. Paper fills the rest."""
    counts = np.array(image.histogram())
    paper = int(counts.cumsum().searchsorted(counts.sum() / 2))
    contrast = np.abs(np.arange(256, dtype=np.float32) - paper)
    if not (strongest := contrast[counts > 0].max()):
        return image
    ink = (contrast - FAINT * strongest).clip(0).take(np.asarray(image))

    centres, variances = np.zeros((2, 2))
    for axis, side in enumerate(image.size):
        weights, places = ink.sum(axis, float), (np.arange(side) + 0.5) * (2 / side) - 1
        weights /= weights.sum()
        centres[axis] = weights @ places
        variances[axis] = weights @ (places - centres[axis]) ** 2
    spreads = np.sqrt((variances + variances.mean()) / 2)  # a thin stroke must stay thin
    reach = ((REACH * spreads) ** STRENGTH).clip(SMALLEST, LARGEST)
    corner = (1 + STRENGTH * centres - reach) / 2 * image.size
    frame = Image.new("L", tuple(np.ceil(reach * image.size).astype(int).tolist()), paper)
    frame.paste(image, tuple((-corner).round().astype(int).tolist()))
    return frame
