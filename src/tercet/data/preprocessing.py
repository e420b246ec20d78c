"""The one way from an image to a network's input, in training, evaluation and recognition."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.data.images import ImageLike, read_image
from tercet.errors import ImageError

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Item = TypeVar("Item")
Result = TypeVar("Result")

# Images are decoded with at least this shorter side, which is also that of a gallery's copies.
SMALL_COPY = 320
BATCH = 64


@dataclass(frozen=True)
class Preprocessing:
    """Stretch the whole image to this size, so that nothing at its edges is lost."""

    height: int
    width: int
    grey: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 1 if self.grey else 3

    def read(self, source: ImageLike) -> Image.Image:
        return read_image(source, max(SMALL_COPY, self.height, self.width))

    def fit(self, image: Image.Image) -> Pixels:
        """The (height, width, channels) crop of an image that `read` gave."""
        if self.grey:
            image = image.convert("L")
        crop = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        return np.asarray(crop if self.grey else crop.convert("RGB")).reshape(self.shape)

    def __call__(self, source: ImageLike) -> Pixels:
        return self.fit(self.read(source))


def digest(crop: Pixels) -> int:
    """A crop's content as 64 bits: the same for a copy under any name or lossless format."""
    return int.from_bytes(hashlib.sha256(crop.data).digest()[:8], signed=True)


def in_batches(
    prepare: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[list[Result | ImageError]]:
    """Prepare the items in order, a few batches ahead, on as many threads as there are cores."""

    def attempt(item: Item) -> Result | ImageError:
        try:
            return prepare(item)
        except ImageError as error:
            return ImageError(error.path, error.reason)  # without the frames, which hold the pixels

    def run(first: int, last: int) -> list[Result | ImageError]:
        return [attempt(item) for item in items[first:last]]

    threads = min(os.cpu_count() or 1, 8, len(items))
    if threads <= 1:
        yield from (run(first, first + BATCH) for first in range(0, len(items), BATCH))
        return
    size = min(BATCH, -(-len(items) // threads))
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[list[Result | ImageError]]] = deque()
        for first in range(0, len(items), size):
            ahead.append(pool.submit(run, first, first + size))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
