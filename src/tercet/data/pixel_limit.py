"""How many pixels an image may have.

Pillow's limit refuses some phones' photos. It is a global, which guards the rest of the program
too, so it is not ours to raise. Instead it gives way to ours, only in a thread that is reading
an image for tercet.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import AvifImagePlugin, Image

MOST_PIXELS = 260_000_000

_ours = ContextVar("ours", default=False)
_pillows_check = Image._decompression_bomb_check


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MOST_PIXELS:
        raise ValueError(f"it has {width} × {height} pixels, and the limit is {MOST_PIXELS:,}")


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def _check_either(size: tuple[int, int], **options: Any) -> None:
    if not _ours.get():
        _pillows_check(size, **options)
    elif all(size):  # a part of an image may be empty
        check_size(*size)


class _ImageForAvif:
    """The module `Image` as the AVIF decoder sees it, which reads the global and halves it."""

    def __getattr__(self, name: str) -> Any:
        ours = name == "MAX_IMAGE_PIXELS" and _ours.get()
        return 2 * MOST_PIXELS if ours else getattr(Image, name)


Image._decompression_bomb_check = _check_either
vars(AvifImagePlugin)["Image"] = _ImageForAvif()
