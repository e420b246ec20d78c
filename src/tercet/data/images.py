"""Any image that a user hands over, as upright 8-bit sRGB or grey."""

import io
import os
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from tercet.data.arrays import NOTHING, from_array, from_deep
from tercet.data.decoding import MOST_BYTES, decode
from tercet.data.pixel_limit import check_size
from tercet.data.raw import RAW, has_raw_tags
from tercet.data.references import Held as Held
from tercet.data.references import ImageLike as ImageLike
from tercet.data.references import Watched, boxed, is_open_file, unboxed
from tercet.data.references import describe as describe
from tercet.errors import ImageError
from tercet.faces.face import Box

_UNSHRUNK = 1 << 30
_ORIENTATION = 0x0112
_BYTES = bytes | bytearray | memoryview
# One open file may be passed twice, and so reach two threads.
_reading_a_file = threading.Lock()


def as_sources(images: ImageLike | Iterable[ImageLike]) -> Sequence[ImageLike]:
    """A list of images, from one or from many. An array is many only if it is 4-D or of paths."""
    single_array = getattr(images, "ndim", 4) in (2, 3)
    iterable = hasattr(images, "__iter__") or hasattr(images, "__getitem__")
    if single_array or not iterable or isinstance(images, str | _BYTES) or is_open_file(images):
        return [images]  # type: ignore[list-item]
    return list(images)  # type: ignore[arg-type]


def rereadable(source: ImageLike) -> ImageLike:
    """The source itself or, for an open file, which may be a stream, its content."""
    photo, box = unboxed(source)
    if not is_open_file(photo):
        return source
    try:
        content = _content(photo)
    except (OSError, ValueError) as error:
        raise ImageError(describe(source), str(error)) from error
    return boxed(Held(describe(photo), lambda: content), box)  # type: ignore[no-any-return]


def read_image(source: ImageLike, side: int) -> Image.Image:
    """Decode an image in mode RGB or L, shrunk by as much as leaves its shorter side `side` long.

    Of a box, only that part is given. The result's `info["full_size"]` is its upright size before
    shrinking.
    """
    if isinstance(source, Watched):
        source.watcher(image := read_image(source.path, side))
        return image
    photo, box = unboxed(source := rereadable(source))
    with _blaming(source):
        image, full_size = _open(photo, _UNSHRUNK if box else side)
        return _tidy(image, side, full_size, box)


def read_photo(source: ImageLike, side: int) -> Image.Image:
    """As `read_image`, but of a box it gives the whole photo."""
    photo, box = unboxed(source)
    if box is None:
        return read_image(source, side)
    with _blaming(source):
        image, full_size = _open(rereadable(photo), side)
        image = _tidy(image, side, full_size, None)
        edges = np.multiply(_edges(box, image.info["full_size"]), max(image.size) / max(full_size))
    if isinstance(source, Watched):
        source.watcher(image.crop((*np.floor(edges[:2]), *np.ceil(edges[2:]))))
    return image


@contextmanager
def _blaming(source: ImageLike) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(describe(source), error.reason) from error
    except MemoryError as error:
        raise ImageError(describe(source), "there is not enough memory to decode it") from error
    except Image.DecompressionBombError as error:
        reason = "it has more pixels than Pillow allows in its format. Save it as JPEG or PNG"
        raise ImageError(describe(source), reason) from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files
        reason = getattr(error, "strerror", None) or str(error) or "the file is damaged"
        raise ImageError(describe(source), reason[0].lower() + reason[1:].rstrip(".")) from error


def _open(source: ImageLike, side: int) -> tuple[Image.Image, tuple[int, int]]:
    if source is None:
        raise ValueError(NOTHING)
    if isinstance(source, Image.Image):
        if has_raw_tags(getattr(source, "tag_v2", {})):
            raise ValueError(RAW)
        return source, source.size
    if isinstance(source, _BYTES | Held):
        content = source.read() if isinstance(source, Held) else bytes(source)
        return decode(io.BytesIO(content), len(content), side)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        size = path.stat().st_size
        if not path.is_file():
            raise ValueError("it is a folder" if path.is_dir() else "it is not a plain file")
        with path.open("rb") as file:
            return decode(file, size, side)
    image = from_array(np.asarray(source))
    return image, image.size


def _content(file: Any) -> bytes:
    """All of it, wherever its position is: after `image.save(file)`, that is the end."""
    if getattr(file, "closed", False):
        raise ValueError("the file is closed")
    if not isinstance(file.read(0), bytes):
        raise ValueError("the file does not give bytes. Open it with the mode 'rb'")
    with _reading_a_file:
        if not (hasattr(file, "seekable") and file.seekable()):
            return _read_to_limit(file)
        position = file.tell()
        file.seek(0)
        content = _read_to_limit(file)
        file.seek(position)
        return content


def _read_to_limit(file: IO[bytes]) -> bytes:
    pieces, size = [], 0
    while size <= MOST_BYTES and (piece := file.read(1 << 20)):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


def _tidy(
    image: Image.Image, side: int, full_size: tuple[int, int], box: Box | None
) -> Image.Image:
    image.load()
    check_size(*image.size)
    orientation, profile = _orientation(image), image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = from_deep(image)
    elif image.has_transparency_data:
        image = _on_white(image)
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if box:
        image = image.crop(_stored_edges(box, image.size, orientation))
        full_size = image.size
    factor = min(image.size) // side
    image = image.reduce(factor) if factor > 1 else image.copy()
    image.info = {}
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if orientation != 1:
        image.getexif()[_ORIENTATION] = orientation
        image = ImageOps.exif_transpose(image)
    image.info = {"full_size": full_size[::-1] if orientation in (5, 6, 7, 8) else full_size}
    return image


def _edges(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what lies in the photo. A detector's box may jut out."""
    x, y, width, height = box
    left, top, right, bottom = np.clip([x, y, x + width, y + height], 0, size * 2).tolist()
    if 2 * (right - left) * (bottom - top) < width * height:
        raise ValueError(
            f"most of its box lies outside the photo, which is {size[0]} × {size[1]} when upright"
        )
    return left, top, right, bottom


def _stored_edges(box: Box, size: tuple[int, int], orientation: Any) -> tuple[int, int, int, int]:
    """Where an upright box lies before the photo is turned, so that only the box need be."""
    on_its_side = orientation in (5, 6, 7, 8)
    width, height = size[::-1] if on_its_side else size
    left, top, right, bottom = _edges(box, (width, height))
    if orientation in (2, 3, 6, 7):
        left, right = width - right, width - left
    if orientation in (3, 4, 7, 8):
        top, bottom = height - bottom, height - top
    return (top, left, bottom, right) if on_its_side else (left, top, right, bottom)


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(_ORIENTATION, 1)
    except SyntaxError, ValueError, TypeError, struct.error:  # viewers ignore garbled EXIF too
        return 1


def _on_white(image: Image.Image) -> Image.Image:
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """The transform, or None for a damaged or unsuited profile, which viewers ignore too."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        target = ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except OSError, ImageCms.PyCMSError:
        return None
