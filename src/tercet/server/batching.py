"""Letting concurrent requests share one call of the model."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tercet.data.batches import BATCH

Job = Callable[..., Iterable[Any]]  # job(images, *options) gives one answer for each image


@dataclass(frozen=True, eq=False)
class _Request:
    call: tuple[Job, tuple[Any, ...]]
    images: Sequence[str]
    answers: asyncio.Future[list[Any]]


class Batcher:
    """A lone request starts at once. Those that arrive meanwhile form the next batch."""

    def __init__(self) -> None:
        self._waiting: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, job: Job, images: Sequence[str], *options: Any) -> list[Any]:
        request = _Request((job, options), images, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(request.answers)

    async def _work(self) -> None:
        while self._waiting:
            (job, options), batch, images = self._waiting[0].call, [], list[str]()
            for request in self._waiting.copy():
                if request.call == (job, options) and len(images) < BATCH:
                    self._waiting.remove(request)
                    batch.append(request)
                    images += request.images
            try:
                answers = await asyncio.to_thread(_run, job, images, options)
            except Exception as error:
                for request in batch:
                    request.answers.set_exception(error)
                continue
            for request in batch:
                own, answers = answers[: len(request.images)], answers[len(request.images) :]
                request.answers.set_result(own)


def _run(job: Job, images: list[str], options: tuple[Any, ...]) -> list[Any]:
    return list(job(images, *options))
