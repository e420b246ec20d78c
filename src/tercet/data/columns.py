"""Columns of text that hold no Python object for each entry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tercet.labels import Codes, encode

AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Column(Sequence[str]):
    """Entry i is `values[rows[i]]`, from an Arrow array. Without `rows`, it is `values[i]`.

    In a `whole` column, every value is known to occur.
    """

    values: Any
    rows: Codes | None = None
    whole: bool = False

    def __len__(self) -> int:
        return len(self.values if self.rows is None else self.rows)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            return self._entries(self._places(np.arange(*which.indices(len(self)))))
        return self._entries(self._places(np.array([range(len(self))[which]])))[0]

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), AT_ONCE):
            yield from self[first : first + AT_ONCE]

    def take(self, rows: Codes) -> Self:
        return replace(self, rows=self._places(rows), whole=False)

    def _places(self, rows: Codes) -> Codes:
        return rows if self.rows is None else self.rows[rows]

    def _entries(self, places: Codes) -> list[str]:
        return self.values.take(places).to_pylist()  # type: ignore[no-any-return]


def take(column: Sequence[str], rows: Codes) -> Sequence[str]:
    return column.take(rows) if isinstance(column, Column) else [column[i] for i in rows.tolist()]


def coded(column: Sequence[str]) -> tuple[Sequence[str], Codes]:
    """The distinct entries, and each entry as an index into them."""
    if not isinstance(column, Column) or column.rows is None:
        distinct, (codes,) = encode(list(column))
        return distinct, codes
    if column.whole:
        return Column(column.values), column.rows
    present = np.zeros(len(column.values), bool)
    present[column.rows] = True
    names = Column(column.values, np.flatnonzero(present))
    if present.all():
        return names, column.rows
    return names, (present.cumsum(dtype=np.int32) - 1)[column.rows]
