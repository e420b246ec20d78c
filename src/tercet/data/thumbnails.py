"""Small grey copies of images, taken while they are decoded for something else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.data.references import Watched

Thumbnails = NDArray[np.void]

SIDE = 32
# The pixels are stretched to a square. `tall` is the image's height over its width.
THUMBNAIL = np.dtype([("pixels", np.uint8, (SIDE, SIDE)), ("tall", np.float32)])


def thumbnail(image: Image.Image) -> Thumbnails:
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.array((np.asarray(small.convert("L")), image.height / image.width), THUMBNAIL)


def with_thumbnails[Result](
    read: Callable[[Sequence[str]], Iterable[Result]], paths: Sequence[str]
) -> Iterator[tuple[Result, Thumbnails | None]]:
    """What `read` gives for each path in turn, and the thumbnail if it decoded the image."""
    watched = _WatchedPaths(paths)
    for row, result in enumerate(read(watched)):
        yield result, watched.thumbnails.pop(row, None)


class _WatchedPaths(Sequence[str]):
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self.thumbnails = paths, dict[int, Thumbnails]()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, which: Any) -> Any:
        rows = range(len(self))[which]
        if isinstance(which, slice):
            return list(map(self._watched, self._paths[which], rows, strict=True))
        return self._watched(self._paths[which], rows)

    def _watched(self, path: str, row: int) -> Watched:
        return Watched(path, partial(self._keep, row))

    def _keep(self, row: int, image: Image.Image) -> None:
        self.thumbnails[row] = thumbnail(image)
