"""YuNet (Wu, Peng and Yu, 2023), at the sizes that let it see both a portrait and a crowd."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.faces.alignment import align, similarity
from tercet.faces.face import Face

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
    def __init__(self, path: Path) -> None:
        self._weights = np.fromfile(path, np.uint8)
        self._per_thread, self._lock = threading.local(), threading.Lock()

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
        faces: list[Face] = []
        for face in sorted(found, key=lambda face: -face.score):
            new = not any(_same(face, other) for other in faces)
            if new and (face.score >= SURE or self._look_again(image, face, SECOND_LOOK)):
                faces.append(face)
        return faces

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
        return next((each for each in central if each.score >= CONFIRMED), None)

    def _at(self, pixels: NDArray[Any], side: int, border: float = 0) -> list[Face]:
        own = np.array(pixels.shape[1::-1])
        size = (own * side / own.max()).round().clip(1).astype(int)
        if side != own.max():
            shrinking = side < own.max()
            pixels = cv2.resize(
                pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
            )
        margin = round(border * side)
        right, bottom = (
            margin + -(size + 2 * margin) % 32
        ).tolist()  # the network's coarsest stride
        pixels = cv2.copyMakeBorder(pixels, margin, bottom, margin, right, cv2.BORDER_CONSTANT)
        _, rows = self._network(pixels.shape[1::-1]).detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        faces = [
            Face(np.stack([row[:2], row[:2] + row[2:4]]), row[4:14].reshape(5, 2), float(row[14]))
            for row in (() if rows is None else rows)
        ]
        return [face.moved(own / size, -margin * own / size) for face in faces]

    def _network(self, size: tuple[int, ...]) -> Any:
        """A network holds its buffers, so each thread keeps its own for its last few sizes."""
        networks = vars(self._per_thread).setdefault("networks", {})
        network = networks.pop(size, None) or self._build(size)
        networks[size] = network
        if len(networks) > 6:
            del networks[next(iter(networks))]
        return network

    def _build(self, size: tuple[int, ...]) -> Any:
        with self._lock:  # OpenCV 5 warns of an option that its own wrapper sets
            level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
            try:
                return cv2.FaceDetectorYN.create(
                    "onnx", self._weights, np.zeros(0, np.uint8), size, CANDIDATE
                )
            finally:
                cv2.utils.logging.setLogLevel(level)


def _same(first: Face, second: Face) -> bool:
    shared = np.minimum(first.corners[1], second.corners[1]) - np.maximum(
        first.corners[0], second.corners[0]
    )
    return bool(np.prod(shared.clip(0)) > OVERLAP * min(first.area, second.area))
