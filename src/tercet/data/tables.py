"""Reading labelled paths from a table, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from tercet.data.dataset import PARTS, Dataset, clean_name
from tercet.errors import ArgumentError, TercetError
from tercet.outputs import PathLike, replacing, require_free

TITLE_ROWS = 50
# A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NAME_IT = (
    "Save it as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
)

Row = tuple[int, list[str]]


def read_text(path: str, encoding: str, advice: str = _NAME_IT) -> str:
    try:
        with Path(path).open(encoding=encoding, newline="") as file:
            return file.read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise TercetError(f"{path} is not {encoding} text. {advice}") from error
    except LookupError as error:
        raise TercetError(f"Unknown --encoding {encoding!r}.") from error
    except OSError as error:
        raise TercetError(f"Cannot read {path}: {error.strerror}.") from error


def read_table(table: str, columns: dict[str, str | None], encoding: str) -> Dataset:
    """`columns` gives the header of path, label, group and split, or None for the usual one."""
    headers = {role: _key(name or role) for role, name in columns.items()}
    needed = [headers[role] for role, name in columns.items() if name or role in ("path", "label")]
    header, rows = _find_header(table, read_text(table, encoding), needed)
    if twice := [name for name in headers.values() if header.count(name) > 1]:
        raise TercetError(f"{table} has two columns named {twice[0]!r}. Rename one.")
    places = {role: header.index(name) for role, name in headers.items() if name in header}

    folder, seen = str(Path(table).parent), dict[str, tuple[int, dict[str, str]]]()
    for line, cells in rows:
        if not any(cells) or [_key(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise TercetError(
                f"Line {line} of {table} has more cells than the header. "
                "Put quotes around a cell that holds the separator."
            )
        try:
            record = _record(
                {role: "".join(cells[i : i + 1]) for role, i in places.items()}, folder
            )
        except ArgumentError as error:
            raise TercetError(f"Line {line} of {table}: {error}") from error
        earlier_line, earlier = seen.setdefault(os.path.abspath(record["path"]), (line, record))  # noqa: PTH100
        for role in places.keys() - {"path"}:
            if earlier[role] != record[role]:
                raise TercetError(
                    f"{table} gives {record['path']} the {role} {earlier[role]!r} on line "
                    f"{earlier_line} and {record[role]!r} on line {line}. Keep one."
                )
    if not seen:
        raise TercetError(f"{table} has a header but no rows.")
    found = {role: [record[role] for _, record in seen.values()] for role in places}
    groups, parts = (
        found[role] if any(found.get(role, ())) else None for role in ("group", "split")
    )
    if parts and not all(parts):
        line = next(line for line, record in seen.values() if not record["split"])
        raise TercetError(f"Line {line} of {table} has no split, though other lines do.")
    return Dataset(table, found["path"], found["label"], groups, parts)


def write_table(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool
) -> None:
    """Write CSV that a spreadsheet opens as text, and that `read_table` reads back unchanged."""
    require_free(path, overwrite)
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)  # so that no separator can start a cell
        writer.writerow(header)
        writer.writerows(
            ["'" * bool(_FORMULA.match(cell)) + cell for cell in map(str, row)] for row in rows
        )


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _key(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().casefold()


def _rows(table: str, text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [_unguarded(cell.strip()) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise TercetError(f"Line {line} of {table} cannot be read: {error}.") from error


def _find_header(table: str, text: str, needed: list[str]) -> tuple[list[str], Iterator[Row]]:
    """The separator is the one under which a row near the top names the columns."""
    widest: list[str] = []
    for separator in ",;\t":
        rows = _rows(table, text, separator)
        for _, cells in islice(rows, TITLE_ROWS):
            header = [_key(cell) for cell in cells]
            if set(needed) <= set(header):
                return header, rows
            widest = max(widest, cells, key=len)
    start = f" It has: {', '.join(widest)[:200]}." if any(widest) else ""
    raise TercetError(
        f"{table} has no header with the columns {' and '.join(needed)}, separated by commas, "
        f"semicolons or tabs.{start} Choose other columns with --path-column and --label-column."
    )


def _record(cells: dict[str, str], folder: str) -> dict[str, str]:
    for role in ("path", "label"):
        if not cells[role]:
            raise ArgumentError(f"its {role} is empty.")
        if "\n" in cells[role] or "\r" in cells[role]:
            raise ArgumentError(f"its {role} runs over several lines. Is a closing quote missing?")
    record = {**cells, "path": _locate(folder, cells["path"]), "label": clean_name(cells["label"])}
    if cells.get("group"):
        record["group"] = clean_name(cells["group"])
    if split := cells.get("split"):
        if split.lower() not in PARTS:
            raise ArgumentError(f"its split is {split!r}, not train, val or test.")
        record["split"] = PARTS[split.lower()]
    return record


def _locate(folder: str, cell: str) -> str:
    """The file that a cell names, though another system wrote the separators or the accents."""
    typed = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
    spellings = (typed, cell, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD")))
    paths = (str(Path(folder, spelling)) for spelling in spellings)
    return next(filter(os.path.exists, paths), None) or str(Path(folder, typed))
