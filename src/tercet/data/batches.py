"""Preparing images on all the cores, in order and in bounded memory."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from tercet.errors import ImageError
from tercet.processes import cores

BATCH = 64
# A network's threads wait for each other, so it runs faster in turns with the decoders than beside
# them. A turn is so many images.
STRETCH = 512
TINY_SECONDS = 3e-4


def in_batches[Item, Result](
    prepare: Callable[[Item], Result], items: Sequence[Item], stretch: int = STRETCH
) -> Iterator[list[Result | ImageError]]:
    """Prepare the items in order, in batches, on as many threads as there are cores."""

    def attempt(item: Item) -> Result | ImageError:
        try:
            return prepare(item)
        except ImageError as error:  # a copy has no frames, which would hold on to the pixels
            return type(error)(error.path, error.reason)

    def run(first: int, last: int) -> list[Result | ImageError]:
        return [attempt(item) for item in items[first:last]]

    # Tiny images spend their time in Python, where threads only get in each other's way.
    done, threads, tiny = 0, min(cores(), 8, len(items)), len(items) > 4 * BATCH
    while done < len(items) and (tiny or threads == 1):
        start = time.thread_time()
        batch = run(done, done + BATCH)
        done, tiny = done + BATCH, time.thread_time() - start < TINY_SECONDS * BATCH
        yield batch
    if done >= len(items):
        return
    size = min(BATCH, -(-len(items) // threads))
    with ThreadPoolExecutor(threads) as pool:
        pieces = (pool.submit(run, first, first + size) for first in range(done, len(items), size))
        ahead, batch = deque(islice(pieces, threads)), []
        while ahead:
            ahead.extend(islice(pieces, 1))
            batch += ahead.popleft().result()
            if len(batch) >= stretch or not ahead:
                yield batch
                batch = []
