"""Parquet files with an image and a label in each row, as data sets on the hub come."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from tercet.data.box_columns import BoxColumns
from tercet.data.dataset import SPLITS, Dataset, Skipped, clean_name
from tercet.data.folders import find_images
from tercet.data.hub import parquet_files, require_one_numbering, splits_of
from tercet.data.reading import Reading
from tercet.data.references import BOX, Held, boxed
from tercet.errors import ArgumentError, TercetError
from tercet.packing.portions import SHARD_IMAGES, Portion, stamp_of

ROWS_AT_ONCE = 1024


def find_parquet(source: str) -> tuple[list[Path], tuple[Skipped, ...]]:
    """The Parquet files that hold the data, if any do, and the loose images beside them.

    A data set's folder may have an illustration, and a folder of images may have a Parquet file.
    The data is whichever holds more images.
    """
    path = Path(source)
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".parquet" else [], ()
    if not (files := parquet_files(source)):
        return [], ()
    counts, loose = {file: _count_images(file) for file in files}, list(find_images(source))
    if loose and len(loose) >= sum(counts.values()):
        return [], ()
    strays = tuple(Skipped(image, "it is not in the Parquet files") for _, image in loose)
    return [file for file in files if counts[file]] or files, strays


def parquet_portions(source: str, files: list[Path], reading: Reading) -> Iterator[Portion]:
    folder = source if Path(source).is_dir() else str(Path(source).parent)
    tables = {file: _Table.of(file, reading) for file in files}
    require_one_numbering(folder, files, lambda file: tables[file].numbered_labels())
    if not all("split" in table.columns for table in tables.values()):
        tables = {
            file: replace(tables[file], part=split)
            for file, split in splits_of(folder, files).items()
        }
    for file, table in tables.items():
        with _opened(file) as opened:
            sizes = [opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)]
        groups, first, count = [], 0, 0
        for group, size in enumerate(sizes):
            groups.append(group)
            count += size
            if count >= SHARD_IMAGES or group == len(sizes) - 1:
                facts = groups, table.part, asdict(reading)
                yield Portion(
                    partial(stamp_of, [str(file)], facts), partial(table.read, groups, first)
                )
                groups, first, count = [], first + count, 0


@dataclass(frozen=True)
class _Table:
    """`classes` are the names that the hub's metadata gives to the labels' numbers."""

    file: Path
    columns: dict[str, str]
    classes: list[str] | None
    boxes: BoxColumns | None
    part: str | None = None

    @classmethod
    def of(cls, file: Path, reading: Reading) -> _Table:
        with _opened(file) as opened:
            schema = opened.schema_arrow
        images = [each.name for each in schema if _holds_files(each.type)]
        image = reading.path_column or (images[0] if len(images) == 1 else "image")
        columns = {"image": image}
        for role in ("label", "group", "split"):
            chosen = getattr(reading, f"{role}_column")
            if chosen or role == "label" or role in schema.names:
                columns[role] = chosen or role
        if image not in images or not set(columns.values()) <= set(schema.names):
            raise TercetError(
                f"{file} needs a column of image files and the column {columns['label']}, but has: "
                f"{', '.join(schema.names)}. Choose them with --path-column and --label-column."
            )
        hub = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        feature = hub.get("info", {}).get("features", {}).get(columns["label"], {})
        others = [
            name for name in schema.names if name not in columns.values() and name not in images
        ]
        boxes = (
            BoxColumns.find(str(file), others, partial(_first_cells, file))
            if reading.boxes
            else None
        )
        columns |= dict(zip(BOX, boxes.names, strict=True)) if boxes else {}
        return cls(file, columns, feature.get("names"), boxes)

    def numbered_labels(self) -> list[str]:
        """The distinct labels that are stored as numbers, or in digits."""
        with _opened(self.file) as opened:
            values = opened.read([self.columns["label"]]).column(0).unique().to_pylist()
        numbers = (each for each in values if not isinstance(each, str) or each.isdigit())
        return list(filter(None, map(self._label, numbers)))

    def read(self, groups: list[int], first: int) -> Iterator[Dataset]:
        with _opened(self.file) as opened:
            for batch in opened.iter_batches(ROWS_AT_ONCE, groups, list(self.columns.values())):
                found = {role: batch[name].to_pylist() for role, name in self.columns.items()}
                try:
                    yield self._dataset(found, first)
                except ArgumentError as error:
                    raise TercetError(f"In {self.file}: {error}") from error
                first += len(batch)

    def _dataset(self, found: dict[str, list[Any]], first: int) -> Dataset:
        labels = list(map(self._label, found["label"]))
        paths: list[str] = [
            Held(f"{self.file}#{first + i}", partial(_content, image, label))
            for i, (image, label) in enumerate(zip(found["image"], labels, strict=True))
        ]
        if self.boxes:
            rows = zip(*(map(_text, found[role]) for role in BOX), strict=True)
            paths = list(map(boxed, paths, map(self.boxes.box, rows), strict=True))
        groups = list(map(_text, found["group"])) if "group" in found else None
        parts = [self.part] * len(paths) if self.part else None
        if "split" in found:
            if odd := [each for each in found["split"] if _text(each).lower() not in SPLITS]:
                raise ArgumentError(f"a split is {odd[0]!r}, not train, val or test.")
            parts = [SPLITS[_text(each).lower()] for each in found["split"]]
        return Dataset(str(self.file), paths, labels, groups, parts)

    def _label(self, value: Any) -> str:
        if self.classes and isinstance(value, int):  # the hub marks a hidden label with −1
            return _text(self.classes[value]) if 0 <= value < len(self.classes) else ""
        return _text(value)


def _text(value: Any) -> str:
    blank = value is None or value != value or not str(value).strip()
    return "" if blank else clean_name(str(value))


def _content(image: Any, label: str) -> bytes:
    content = image["bytes"] if isinstance(image, dict) else image
    if not (content and label):
        raise ValueError(f"its row has no {'label' if content else 'image'}")
    return content  # type: ignore[no-any-return]


def _first_cells(file: Path, column: str) -> list[Any]:
    with _opened(file) as opened:
        batches = islice(opened.iter_batches(ROWS_AT_ONCE, columns=[column]), 1)
        return [cell for batch in batches for cell in batch[column].to_pylist()]


def _holds_files(kind: Any) -> bool:
    if pyarrow.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return "binary" in str(kind) and not pyarrow.types.is_nested(kind)


def _count_images(file: Path) -> int:
    with _opened(file) as opened:
        has_images = any(_holds_files(each.type) for each in opened.schema_arrow)
        return int(opened.metadata.num_rows) if has_images else 0


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(file) as opened:
            yield opened
    except (OSError, pyarrow.ArrowException) as error:
        raise TercetError(f"Cannot read {file} as Parquet: {error}") from error
