"""The training images, decoded and resized once."""

import shutil
import statistics
import tempfile
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tercet.data.batches import in_batches
from tercet.data.dataset import Dataset, Skipped
from tercet.data.images import read_image
from tercet.errors import ImageError, TercetError
from tercet.labels import Codes
from tercet.model.embedded import Embedded
from tercet.model.embedder import Embedder
from tercet.model.preprocessing import Pixels, Preprocessing
from tercet.progress import track

# Larger sets of crops are kept in a temporary file, which the system pages in as it can.
MEMORY_BYTES = 2 << 30
EMBED_AT_ONCE = 1024


@dataclass(frozen=True)
class Crops:
    """`places` gives each image's row in `pixels`, so that taking a part copies no pixels."""

    data: Dataset
    digests: Codes
    places: Codes
    pixels: Pixels

    def take(self, rows: Codes) -> "Crops":
        return Crops(self.data.take(rows), self.digests[rows], self.places[rows], self.pixels)

    def embed(self, model: Embedder) -> Embedded:
        blocks = np.split(self.places, range(EMBED_AT_ONCE, len(self.places), EMBED_AT_ONCE))
        vectors = np.concatenate([model.embed_crops(self.pixels[block]) for block in blocks])
        return Embedded(
            self.data, vectors, self.digests, np.isin(self.digests, model.seen.training)
        )


def input_shape(data: Dataset, size: int, grey: bool) -> Preprocessing:
    """About size² pixels, in the usual shape of the images, with sides that are multiples of 8."""
    shapes = []
    for path in data.paths[:: max(len(data) // 15, 1)]:
        with suppress(ImageError):
            width, height = read_image(path, size).info["full_size"]
            shapes.append(min(max(height / width, 1 / 4), 4))
    tall = statistics.median(shapes or [1]) ** 0.5
    height, width = (max(round(size * ratio / 8), 1) * 8 for ratio in (tall, 1 / tall))
    return Preprocessing(height, width, grey)


def load_crops(data: Dataset, preprocessing: Preprocessing) -> Crops:
    pixels = _room_for((len(data), *preprocessing.shape))
    digests, unreadable = np.zeros(len(data), np.int64), dict[int, Skipped]()
    if preprocessing.faces:
        preprocessing.load_detector()
    batches = in_batches(lambda path: preprocessing.crops(path, data.face)[0], data.paths)
    crops = (crop for batch in batches for crop in batch)
    for i, crop in enumerate(track(crops, len(data), "Reading")):
        if isinstance(crop, ImageError):
            unreadable[i] = Skipped(crop.path, crop.reason)
        else:
            pixels[i], digests[i] = crop.pixels, crop.digest
    places = np.delete(np.arange(len(data)), list(unreadable))
    return Crops(data.without(unreadable), digests[places], places, pixels)


def _room_for(shape: tuple[int, ...]) -> Pixels:
    size = int(np.prod(shape))
    if size <= MEMORY_BYTES:
        return np.empty(shape, np.uint8)
    if shutil.disk_usage(tempfile.gettempdir()).free < size:  # a full disk would end in SIGBUS
        raise TercetError(
            f"The resized images need {size / 1e9:.1f} GB in {tempfile.gettempdir()}. "
            "Point TMPDIR at a larger disk, or pass a smaller --size."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.uint8, "w+", shape=shape)
