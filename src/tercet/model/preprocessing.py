"""The one way from an image to a network's input, in training, evaluation and recognition."""

import hashlib
import io
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.data.images import read_image, read_photo, rereadable
from tercet.data.references import ImageLike, describe, unboxed
from tercet.errors import FaceError, NoFaceError, extra
from tercet.faces.face import Box, Choice, Face, choose, in_box
from tercet.faces.yunet import any_size_graph
from tercet.model.flaws import Flaw, find_flaw
from tercet.model.strokes import framed, levelled

if TYPE_CHECKING:
    from tercet.faces.detection import Detector

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

# Images are decoded with at least this shorter side, which is also that of a gallery's copies.
SMALL_COPY = 320
SEARCHED_FOR_FACES = 960


@dataclass(frozen=True)
class Crop:
    """A network's input, as (height, width, channels).

    `box` is the place of a face, or of a part that was asked for. `others` counts the faces that
    were passed over. On request, `picture` is a small copy of the image, or of the face's
    surroundings with its `landmarks`, and `flaw` is what is wrong with the photo.
    """

    pixels: Pixels
    box: Box | None = None
    others: int = 0
    picture: bytes | None = None
    landmarks: Floats | None = None
    flaw: Flaw | None = None

    @property
    def digest(self) -> int:
        """The content as 64 bits: the same for a copy under any name or lossless format."""
        return int.from_bytes(hashlib.sha256(self.pixels.data).digest()[:8], signed=True)


@dataclass(frozen=True)
class Preprocessing:
    """Stretch the whole image to this size, so that nothing at its edges is lost.

    With `faces`, take an aligned face instead, with `margin` of its usual width added on each side.
    With `strokes`, take the part of a grey image that surrounds its ink. With `levels`, make that
    ink black and its paper white.
    """

    height: int
    width: int
    grey: bool = False
    faces: bool = False
    margin: float = 0.0
    detector: Path | None = field(default=None, repr=False, compare=False)
    strokes: bool = False
    levels: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 1 if self.grey else 3

    def __call__(self, source: ImageLike, face: Choice = "subject") -> Pixels:
        return self.crops(source, face)[0].pixels

    def crops(
        self, source: ImageLike, face: Choice | Literal["all"], pictures: bool = False,
        flaws: bool = False,
    ) -> list[Crop]:  # fmt: skip
        """One crop or, for "all" of a photo's faces, one each."""
        if self.faces:
            return self._faces(source, face, pictures, flaws)
        image = read_image(source, max(SMALL_COPY, self.height, self.width))
        picture = _encoded(_small_copy(image)) if pictures else None
        flaw = find_flaw(image, ink=self.levels) if flaws else None
        return [Crop(self._fit(image), unboxed(source)[1], picture=picture, flaw=flaw)]

    def stored_crop(self, picture: bytes, landmarks: Floats | None, face: Choice) -> Crop:
        """From a crop's `picture`. A face is only looked for if its `landmarks` are not known."""
        if not self.faces or landmarks is None:
            return self.crops(picture, face, flaws=True)[0]
        known = Face(np.zeros((2, 2)), landmarks.reshape(-1, 2), 1)
        aligned = self._aligned(_in_colour(picture, SMALL_COPY), known)
        return Crop(self._fit(aligned), flaw=find_flaw(aligned))

    def _faces(
        self, source: ImageLike, choice: Choice | Literal["all"], pictures: bool, flaws: bool
    ) -> list[Crop]:
        detect = self.load_detector()
        from tercet.faces.alignment import similarity

        source = rereadable(source)
        image = _in_colour(source, SEARCHED_FOR_FACES)
        side, full_size = max(self.height, self.width), image.info["full_size"]
        faces, others = _chosen(source, image, detect, choice)
        enlargement = max(abs(similarity(face, side, self.margin)[0]) for face in faces)
        if enlargement > 1.25 and image.size != full_size:  # a small face needs all its pixels
            size, image = image.size, _in_colour(source, int(min(image.size) * enlargement))
            faces = [face.moved(np.divide(image.size, size)) for face in faces]

        def crop(face: Face) -> Crop:
            sharpened = detect.sharpen(image, face)
            aligned = self._aligned(image, sharpened)
            in_full = face.moved(np.divide(full_size, image.size))
            picture, landmarks = _surroundings(image, sharpened) if pictures else (None, None)
            flaw = find_flaw(aligned, in_full.width) if flaws else None
            box = in_full.box(full_size)
            return Crop(self._fit(aligned), box, others, picture, landmarks, flaw)

        return list(map(crop, faces))

    def _aligned(self, image: Image.Image, face: Face) -> Image.Image:
        with extra("faces", "Aligning faces"):
            from tercet.faces.alignment import align
        return Image.fromarray(align(image, face, max(self.height, self.width), self.margin))

    def load_detector(self) -> Detector:
        return _detector(self.detector)

    def detector_graph(self) -> bytes:
        return _detector_graph(self.detector)

    def _fit(self, image: Image.Image) -> Pixels:
        if self.grey:
            image = levelled(image.convert("L")) if self.levels else image.convert("L")
            image = framed(image) if self.strokes else image
        crop = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        return np.asarray(crop if self.grey else crop.convert("RGB")).reshape(self.shape)


def picture_digest(source: ImageLike) -> int:
    """Equal for copies of one picture, whatever the model."""
    return Preprocessing(32, 32).crops(source, "all")[0].digest


@cache
def _detector(path: Path | None) -> Detector:
    with extra("faces", "Finding faces"):
        from tercet.faces.detection import Detector
    return Detector(_detector_graph(path))


def _detector_graph(path: Path | None) -> bytes:
    return path.read_bytes() if path else any_size_graph()


def _chosen(
    source: ImageLike, image: Image.Image, detect: Detector, choice: Choice | Literal["all"]
) -> tuple[list[Face], int]:
    """The faces that are asked for, and how many others were passed over."""
    box, scale = unboxed(source)[1], np.divide(image.size, image.info["full_size"])
    if box:
        left, top, width, height = np.ceil(np.multiply(box, np.tile(scale, 2))).astype(int).tolist()
        found = in_box(detect.once(image), (left, top, width, height), image.size)
    else:
        left, top, (width, height), found = 0, 0, image.size, detect(image)
    if not found:
        raise NoFaceError(describe(source), f"no face was found in {'its box' if box else 'it'}")
    if choice == "all":
        return found, 0
    framed = [face.moved(1, (-left, -top)) for face in found]
    if (subject := choose(framed, (width, height), choice)) is None:
        raise FaceError(
            describe(source),
            f"it shows {len(found)} faces, and none is clearly the subject. Crop it, or "
            "choose with --face largest or --face central",
        )
    return [face for face, each in zip(found, framed, strict=True) if each is subject], len(
        found
    ) - 1


def _in_colour(source: ImageLike, side: int) -> Image.Image:
    image = read_photo(source, side)
    return image if image.mode == "RGB" else image.convert("RGB")


def _surroundings(image: Image.Image, face: Face) -> tuple[bytes, Floats]:
    """Enough for any alignment and little of anyone else, with the landmarks' places in it."""
    centre, reach = face.corners.mean(0), 0.9 * np.ptp(face.corners, axis=0).max()
    left, top, width, height = Face(centre + reach * np.array([[-1], [1]]), face.landmarks, 0).box(
        image.size
    )
    copy = _small_copy(image.crop((left, top, left + width, top + height)))
    landmarks = (face.landmarks - (left, top) + 0.5) * np.divide(copy.size, (width, height)) - 0.5
    return _encoded(copy), landmarks.astype(np.float32)


def _small_copy(image: Image.Image) -> Image.Image:
    """Small enough to store, and large enough to embed again."""
    copy = image.copy()
    copy.thumbnail((SMALL_COPY, SMALL_COPY), Image.Resampling.BILINEAR)
    return copy


def _encoded(copy: Image.Image) -> bytes:
    """Without the photo's metadata."""
    file = io.BytesIO()
    if copy.width * copy.height <= 128 * 128:  # here JPEG's loss would show in the vector
        copy.save(file, "PNG", compress_level=1)
    else:
        copy.save(file, "JPEG", quality=95)
    return file.getvalue()
