"""Finding faces, at the sizes that let YuNet see both a portrait and a crowd."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.faces.alignment import align, similarity
from tercet.faces.face import Face
from tercet.faces.yunet import STRIDES, candidates
from tercet.runtime import open_session

# A candidate that is not sure gets a second look, upright and at an easy size. That confirms small
# and blurred faces, and turns away most animals and things.
CANDIDATE, SURE, CONFIRMED = 0.5, 0.88, 0.85
SECOND_LOOK, CLOSE_LOOK, SURROUNDINGS = 96, 160, 0.3
SMALL_FACE = 48
# YuNet sees faces from about 10 to 300 pixels wide. These are the longer sides that it is shown.
SMALLEST, NEAR, FAR = 128, 320, 1280
# A face that fills its photo needs this share of the photo added on each side.
BORDER = 0.3
# Two boxes are one face if they share this much of the smaller.
OVERLAP = 0.5


class Detector:
    def __init__(self, graph: bytes) -> None:
        self._session = open_session(graph, "the face detector", threads=1)  # one for each photo

    def __call__(self, image: Image.Image) -> list[Face]:
        """The faces in an RGB image, from left to right."""
        pixels, longer = np.asarray(image), max(image.size)
        found = self._at(pixels, min(max(longer, SMALLEST), NEAR))
        if longer > 1.25 * NEAR:
            found += self._at(pixels, min(longer, FAR))
        faces = self._confirmed(image, found)
        if not faces or max(face.area for face in faces) > 0.5 * image.width * image.height:
            framed = self._at(pixels, min(max(longer, SMALLEST), NEAR // 2), BORDER)
            faces = self._confirmed(image, framed + faces)
        return sorted(faces, key=lambda face: face.corners[0, 0])

    def _confirmed(self, image: Image.Image, found: list[Face]) -> list[Face]:
        return [
            face
            for face in _distinct(found)
            if face.score >= SURE or self._look_again(image, face, SECOND_LOOK)
        ]

    def sharpen(self, image: Image.Image, face: Face) -> Face:
        """Better landmarks for a face that was small when it was found."""
        width_seen = np.ptp(face.corners[:, 0]) * min(FAR / max(image.size), 1)
        again = self._look_again(image, face, CLOSE_LOOK) if width_seen < SMALL_FACE else None
        if again is None:
            return face
        a, b = similarity(face, CLOSE_LOOK, SURROUNDINGS)
        points = (again.landmarks @ np.array([1, 1j]) - b) / a
        return replace(face, landmarks=np.stack([points.real, points.imag], axis=1))

    def _look_again(self, image: Image.Image, face: Face, side: int) -> Face | None:
        found = self._at(align(image, face, side, SURROUNDINGS), side)
        central = (
            each for each in found if (np.abs(each.corners.mean(0) - side / 2) < side / 4).all()
        )
        best = max(central, key=lambda each: each.score, default=None)
        return best if best and best.score >= CONFIRMED else None

    def _at(self, pixels: NDArray[Any], side: int, border: float = 0) -> list[Face]:
        own = np.array(pixels.shape[1::-1])
        size = (own * side / own.max()).round().clip(1).astype(int)
        if side != own.max():
            shrinking = side < own.max()
            pixels = cv2.resize(
                pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
            )
        margin = round(border * side)
        right, bottom = (margin + -(size + 2 * margin) % STRIDES[-1]).tolist()
        pixels = cv2.copyMakeBorder(pixels, margin, bottom, margin, right, cv2.BORDER_CONSTANT)
        scores, points = candidates(self._session, pixels, CANDIDATE)
        points = (points - margin) * own / size
        return [
            Face(each[:2], each[2:], score)
            for score, each in zip(scores.tolist(), points, strict=True)
        ]


def _distinct(faces: list[Face]) -> list[Face]:
    """The best of each set of boxes that overlap, the best first."""
    faces = sorted(faces, key=lambda face: -face.score)
    starts, ends = np.reshape([face.corners for face in faces], (-1, 2, 2)).transpose(1, 0, 2)
    areas, left, kept = (ends - starts).prod(1), np.ones(len(faces), bool), []
    while left.any():
        best = int(left.argmax())
        shared = (np.minimum(ends, ends[best]) - np.maximum(starts, starts[best])).clip(0).prod(1)
        left &= shared < OVERLAP * np.minimum(areas, areas[best])
        kept.append(faces[best])
    return kept
