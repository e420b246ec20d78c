"""Progress bars, and notices through the `tercet` logger. Raising its level silences both."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from tercet.processes import current_group

log = logging.getLogger("tercet")


class _StandardError(logging.Handler):
    """Prints a notice, unless the program has a handler of its own that will."""

    def emit(self, record: logging.LogRecord) -> None:
        others = [*log.handlers, *(logging.root.handlers if log.propagate else ())]
        printed = any(
            getattr(each, "stream", each) in (sys.stdout, sys.stderr)
            and each.level <= record.levelno
            for each in others
        )
        if sys.stderr and not printed:  # without it, print would write to standard output
            with suppress(OSError):  # a notice that cannot be written is no reason to lose a run
                print(record.getMessage(), file=sys.stderr, flush=True)


log.addHandler(_StandardError())
log.setLevel(log.level or logging.INFO)


def _wanted() -> bool:
    return log.isEnabledFor(logging.INFO) and current_group().rank == 0


def say(message: str) -> None:
    if _wanted():
        log.info(printable(message))


def printable(text: str) -> str:
    """Spell out control characters, so that a name or a path cannot drive the terminal."""
    if "://" in text:
        text = without_password(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\u200c\u200d" else ascii(c)[1:-1] for c in text)


def without_password(text: str) -> str:
    """The text, with stars for the password in any database's URL."""
    text = re.sub(r"(postgres[\w+]*://[^\s:/]*):\S*@", r"\1:***@", text)
    return re.sub(r"([?&]\w*password=)[^\s&]*", r"\1***", text)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Gives update(share done, note). The bar shows only on a terminal."""
    if not (_wanted() and sys.stderr and sys.stderr.isatty()):
        yield lambda done, note: None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = *Progress.get_default_columns(), TextColumn("{task.fields[note]}")
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=1, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)


def track[Item](items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    if total < 200:
        yield from items
        return
    with progress_bar(title) as update:
        for done, item in enumerate(items):
            if done % 32 == 0:
                update(done / total, "")
            yield item
