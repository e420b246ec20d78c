"""Sharing a job among the processes that torchrun starts."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tercet.errors import TercetError
from tercet.quota import within_quota

if TYPE_CHECKING:
    from torch import Tensor

SETTLE_SECONDS, POLL_SECONDS = 0.5, 0.02


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among all. Every one of them must make the same calls, in one order.

    So a function that takes a group is collective. A group of one costs nothing.
    """

    rank: int = 0
    size: int = 1
    store: Any = None

    def shard(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather[Value](self, value: Value) -> list[Value]:
        """Each process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            _distributed().all_gather_object(values, value)
        return values

    def concatenate(self, shard: Tensor, count: int) -> Tensor:
        """All `count` rows, from each process's shard."""
        if self.size == 1:
            return shard
        import torch

        padded = shard.new_zeros((-(-count // self.size), *shard.shape[1:]))
        padded[: len(shard)] = shard
        shards = [torch.empty_like(padded) for _ in range(self.size)]
        torch.distributed.all_gather(shards, padded)
        bounds = pairwise(count * rank // self.size for rank in range(self.size + 1))
        return torch.cat([shards[i][: end - start] for i, (start, end) in enumerate(bounds)])

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if self.size > 1 and tensors:
            import torch

            flat = torch.cat([each.reshape(-1) for each in tensors]).div_(self.size)
            torch.distributed.all_reduce(flat)
            for each, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                each.copy_(mean.view_as(each))

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by rank zero's."""
        for each in tensors if self.size > 1 else ():
            _distributed().broadcast(dense := each.contiguous(), 0)
            each.copy_(dense)

    def maximum(self, *numbers: float) -> list[float]:
        """Each number's maximum over the processes, in one exchange, not the two of `gather`."""
        if self.size == 1:
            return list(numbers)
        import torch

        found = torch.tensor([numbers], dtype=torch.float64)
        if "gloo" not in torch.distributed.get_backend():  # a group of the user's own
            found = found.cuda()
        return self.concatenate(found, self.size).amax(0).tolist()

    def on_rank_zero[Value](self, job: Callable[[], Value]) -> Value:
        """Only rank zero does the job. All get its result, or its error."""
        if self.size == 1:
            return job()
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = job()
            except TercetError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, TercetError):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def once(self, name: str, job: Callable[[], object]) -> None:
        """Of those that come with this name, the first does the job, and the others wait for it.

        This alone is not collective, so it serves after an error that only some have met.
        """
        if self.store is None:
            job()
        elif self.store.add(f"once/{name}", 1) == 1:
            job()
            self.store.set(f"done/{name}", "yes")
        else:
            self.store.wait([f"done/{name}"])


ALONE = ProcessGroup()
_group = ContextVar("group", default=ALONE)


def current_group() -> ProcessGroup:
    """That of the enclosing `together`. A public function asks once, and passes it down."""
    return _group.get()


@contextmanager
def together() -> Iterator[ProcessGroup]:
    """Under torchrun, all its processes share the tercet calls in this block, and get one result.

    Outside such a block a process works alone, as one rank of your own training loop may want to.
    """
    if current_group().size > 1 or "RANK" not in os.environ or _count("WORLD_SIZE") < 2:
        yield current_group()
        return
    distributed = _distributed()
    store = None if distributed.is_initialized() else _join()
    group = ProcessGroup(distributed.get_rank(), distributed.get_world_size(), store)
    token = _group.set(group)
    try:
        yield group
        group.gather(None)  # no one hangs up on a process that is still reading
    finally:
        _group.reset(token)
        if store is not None:
            distributed.destroy_process_group()
            # gloo's threads free the last tensors after the call has returned. If Python is
            # shutting down by then, the process aborts, and torchrun takes the job for failed.
            time.sleep(SETTLE_SECONDS)


def restarted(group: ProcessGroup) -> bool:
    """Whether torchrun started the job again, after one of its processes died."""
    return any(group.gather(_count("TORCHELASTIC_RESTART_COUNT") > 0))


def local_rank() -> int:
    """This process's place among those on its machine that share the job."""
    return _count("LOCAL_RANK") if current_group().size > 1 else 0


def cores() -> int:
    """How many cores are this process's to use."""
    return max(within_quota(os.process_cpu_count() or 1) // max(_count("LOCAL_WORLD_SIZE"), 1), 1)


def _distributed() -> Any:
    from torch import distributed

    return distributed


def _join() -> Any:
    """Start the process group, and give its store."""
    import torch

    distributed = _distributed()
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(_count("LOCAL_RANK") % gpus)
    store, rank, size = next(distributed.rendezvous("env://"))
    # The store outlives a restart, and the dead processes' addresses are still in it.
    store = distributed.PrefixStore(f"tercet/{_name_attempt(store, rank, size)}", store)
    backend = "cpu:gloo,cuda:nccl" if gpus and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    return store


def _name_attempt(store: Any, rank: int, size: int) -> str:
    """A new name, which rank zero tells to those that are alive.

    No count can serve: a process may die before it is counted, and nodes count restarts apart.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"tercet/asking/{rank}", own)
        attempt: str = store.get(f"tercet/answer/{own}").decode()
        store.set(f"tercet/{attempt}/heard/{rank}", "yes")
        return attempt
    waiting = list(range(1, size))
    while waiting := [each for each in waiting if not store.check([f"tercet/{own}/heard/{each}"])]:
        for each in waiting:  # the question may still be a dead process's, so it is read again
            store.set(f"tercet/answer/{store.get(f'tercet/asking/{each}').decode()}", own)
        time.sleep(POLL_SECONDS)
    return own


def _count(variable: str) -> int:
    return int(os.environ.get(variable) or 0)
