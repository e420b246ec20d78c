"""Results go to standard output, and everything else to standard error.

Each result is flushed, so that a write which fails does so while the command can still report it.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from tercet.outputs import plain
from tercet.progress import printable, say

if TYPE_CHECKING:
    from tercet.data.dataset import Skipped
    from tercet.report.tables import Table

MOST_NAMED, ROWS_MEASURED = 20, 500


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_error(message: str) -> None:
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


def show_json(result: Any) -> None:
    print(json.dumps(plain(result), indent=2, allow_nan=False), flush=True)


def show_json_rows(rows: Iterable[Any]) -> None:
    """A JSON array, with each row on a line of its own as soon as it is known."""
    opening = "["
    for row in rows:
        print(opening, json.dumps(plain(row), allow_nan=False), sep="\n  ", end="")
        opening = ","
    print("\n]", flush=True)


def show_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Plain aligned columns, one line for each row, which both eyes and grep can follow."""
    from rich.cells import cell_len

    lines = (
        [printable(cell).replace("\n", "\\n") for cell in row] for row in chain([header], rows)
    )
    first = list(islice(lines, ROWS_MEASURED))
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for line in chain(first, lines):
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        print("   ".join(cells).rstrip())
    print(end="", flush=True)


def show_table(table: Table) -> None:
    show(f"\n{table.title}")
    show_rows(table.header, table.rows)
    if table.note:
        show(table.note)


def name_skipped(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:MOST_NAMED]:
        say(f"Skipped {each.path}: {each.reason}.")
    if skipped:
        rest = " --json lists them all." if len(skipped) > MOST_NAMED else ""
        say(f"Skipped {counted(len(skipped), 'file')} in all.{rest}")


def counted(number: int, thing: str) -> str:
    plural = f"{thing[:-1]}ies" if thing.endswith("y") else f"{thing}s"
    return f"{number:,} {thing if number == 1 else plural}"
