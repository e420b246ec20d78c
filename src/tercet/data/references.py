"""Images that are more than a path. Each is also its own name, as messages and results show it."""

import math
import os
import re
from collections.abc import Callable, Iterable
from typing import IO, Any, Self

from numpy.typing import NDArray
from PIL import Image

from tercet.errors import ArgumentError
from tercet.faces.face import Box

ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]

BOX = ("left", "top", "width", "height")
# The W3C's notation for a part of an image. It lets a box go wherever a path does.
_FRAGMENT = re.compile(r"(.+)#xywh=(-?\d{1,9}),(-?\d{1,9}),([1-9]\d{0,8}),([1-9]\d{0,8})", re.S)


class Held(str):
    """The name of an image that has no file of its own, such as an upload or a row of a pack."""

    read: Callable[[], bytes]

    def __new__(cls, name: str, read: Callable[[], bytes]) -> Self:
        held = super().__new__(cls, name)
        held.read = read
        return held

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


class Boxed(str):
    """A `box` in an upright `photo`, named as in herd.jpg#xywh=10,20,300,200."""

    photo: ImageLike
    box: Box

    def __new__(cls, photo: ImageLike, box: Box) -> Self:
        part = super().__new__(cls, f"{describe(photo)}#xywh={','.join(map(str, box))}")
        part.photo, part.box = photo, box
        return part

    def __reduce__(self) -> tuple[type, tuple[ImageLike, Box]]:
        return Boxed, (self.photo, self.box)


class Watched(str):
    """A path whose image is also shown to `watcher`, which so needs no decoding of its own."""

    path: str
    watcher: Callable[[Image.Image], None]

    def __new__(cls, path: str, watcher: Callable[[Image.Image], None]) -> Self:
        watched = super().__new__(cls, path)
        watched.path, watched.watcher = path, watcher
        return watched


def boxed(image: ImageLike, box: Iterable[float] | None) -> Any:
    """The part of an image at (left, top, width, height), in pixels of the upright photo.

    It serves wherever an image does. A face model takes the face that it finds there, and any
    other model the box itself. A `box` of None stands for the whole image.
    """
    return image if box is None else Boxed(unboxed(image)[0], as_box(box))


def unboxed(source: ImageLike) -> tuple[Any, Box | None]:
    """The whole photo, and the box in it if there is one."""
    if isinstance(source, Watched):
        source = source.path
    if isinstance(source, Boxed):
        return source.photo, source.box
    is_path = isinstance(source, str | os.PathLike) and not isinstance(source, Held)
    if is_path and (found := _FRAGMENT.fullmatch(describe(source))):
        return found[1], tuple(map(int, found.groups()[1:]))
    return source, None


def as_box(numbers: Iterable[float]) -> Box:
    """In whole pixels."""
    try:
        values = [] if isinstance(numbers, str | bytes) else [float(each) for each in numbers]
    except TypeError, ValueError:
        values = []
    if len(values) != 4 or not all(math.fabs(each) < 1e9 for each in values):
        raise ArgumentError(f"A box is four numbers, left, top, width and height, not {numbers!r}.")
    if min(values[2:]) < 1 or max(values) <= 1:
        raise ArgumentError(
            f"A box's width and height are counted in pixels, so they cannot be {values[2]:g} and "
            f"{values[3]:g}. Multiply fractions by the photo's size."
        )
    return tuple(map(round, values))


def describe(source: object) -> str:
    if isinstance(source, Watched):
        source = source.path
    if isinstance(source, Held):
        return source
    if isinstance(source, str | os.PathLike):
        return str(os.fspath(source))
    name = getattr(source, "name" if is_open_file(source) else "filename", None)
    return str(name) if name and not isinstance(name, int) else "the image"


def is_open_file(source: object) -> bool:
    return hasattr(source, "read") and not isinstance(source, str | os.PathLike)
