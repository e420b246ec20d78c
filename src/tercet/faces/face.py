"""A face in a photo, and which of several is the photo's subject."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, ...]  # left, top, width, height
Choice = Literal["subject", "central", "largest"]

# The subject has this many times the prominence of any other face.
CLEAR_LEAD = 2.0
# A box is a face's own from this intersection over union on. A looser or a tighter one holds a
# face if the two share this much of the smaller.
SAME_BOX, HELD = 0.5, 0.8


@dataclass(frozen=True)
class Face:
    """`corners` are the top left and bottom right.

    `landmarks` are the eyes, nose and mouth's ends. `quarter_turns` of the photo, anticlockwise,
    would set the face upright.
    """

    corners: NDArray[Any]
    landmarks: NDArray[Any]
    score: float
    quarter_turns: int = 0

    @property
    def area(self) -> float:
        return float(np.prod(self.corners[1] - self.corners[0]))

    @property
    def width(self) -> float:
        """From cheek to cheek."""
        return float(np.ptp(self.corners[:, self.quarter_turns % 2]))

    def moved(self, scale: Any, shift: Any = 0) -> Face:
        corners, landmarks = self.corners * scale + shift, self.landmarks * scale + shift
        return replace(self, corners=corners, landmarks=landmarks)

    def turned_back(self, quarter_turns: int, size: tuple[int, int]) -> Face:
        """Its place in a photo of this size, if it was found in a copy turned anticlockwise."""
        turn, own = 1j**quarter_turns, complex(*size)
        copy = complex(*size[::-1]) if quarter_turns % 2 else own

        def back(points: NDArray[Any], origin: complex) -> NDArray[Any]:
            turned = (points @ np.array([1, 1j]) + origin - copy / 2) * turn + own / 2 - origin
            return np.stack([turned.real, turned.imag], axis=1)

        # Corners lie on the edges of pixels, and landmarks are counted from their centres.
        corners, landmarks = back(self.corners, 0), back(self.landmarks, 0.5 + 0.5j)
        quarter_turns = (self.quarter_turns + quarter_turns) % 4
        return Face(np.sort(corners, axis=0), landmarks, self.score, quarter_turns)

    def box(self, size: tuple[int, int]) -> Box:
        """The part of it that lies inside a photo of this size."""
        (left, top), (right, bottom) = self.corners.clip(0, size).round().astype(int).tolist()
        return left, top, right - left, bottom - top


def in_box(faces: list[Face], box: Box, size: tuple[int, int]) -> list[Face]:
    """The one face whose box this is, or else those that it holds. A neighbour's edge is none."""
    boxes = np.array([*(face.box(size) for face in faces), box])
    starts, ends = boxes[:, :2].clip(0), (boxes[:, :2] + boxes[:, 2:]).clip(max=size)
    areas = (ends - starts).prod(1)
    shared = (np.minimum(ends, ends[-1]) - np.maximum(starts, starts[-1])).clip(0).prod(1)
    overlaps = (shared / (areas + areas[-1] - shared))[:-1]
    if overlaps.max(initial=0) >= SAME_BOX:
        return [faces[int(overlaps.argmax())]]
    held = shared >= HELD * np.minimum(areas, areas[-1])
    return [face for face, inside in zip(faces, held, strict=False) if inside]


def choose(faces: list[Face], size: tuple[int, int], choice: Choice) -> Face | None:
    """None if a subject is asked for, and no face clearly is it."""
    offsets = np.array([2 * face.corners.mean(0) / size - 1 for face in faces])
    areas = np.array([np.prod(face.box(size)[2:]) for face in faces])
    if choice == "central":
        return faces[int(np.linalg.norm(offsets * size, axis=1).argmin())]
    if choice == "largest":
        return faces[int(areas.argmax())]
    # A face at the very edge counts half. So among faces of one size, none is ever clear.
    prominence = areas * (1 - np.abs(offsets).max(1).clip(max=1) / 2)
    best, *others = sorted(range(len(faces)), key=lambda i: -prominence[i])
    return None if others and prominence[best] < CLEAR_LEAD * prominence[others[0]] else faces[best]
