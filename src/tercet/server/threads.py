"""The threads on which endpoints do their slow work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tercet.processes import cores


class Threads:
    """Decoding can take much memory, and writers take turns anyway, so both get few."""

    def __init__(self) -> None:
        self._readers, self._writer = ThreadPoolExecutor(cores()), ThreadPoolExecutor(1)

    async def read[Result](self, job: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._readers.submit(job))

    async def write[Result](self, job: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._writer.submit(job))
