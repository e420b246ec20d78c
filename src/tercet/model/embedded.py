"""A data set's vectors, and the .npz file that holds them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tercet.data.collecting import room_for
from tercet.data.columns import AT_ONCE, Column
from tercet.data.dataset import Dataset
from tercet.data.folders import Flat
from tercet.data.reading import Data, Reading, read_data
from tercet.errors import TercetError
from tercet.labels import Codes, as_list
from tercet.model.preprocessing import Floats
from tercet.outputs import PathLike, replacing, require_free

_COLUMNS = ("embeddings", "digests", "trained_on")


@dataclass(frozen=True)
class Embedded:
    """`digests` tell copies apart from other images. `trained_on` marks the model's own images.

    Images share a number in `near_duplicates` if they are in one set of those. It holds only among
    the images that were searched together, so it is not saved.
    """

    data: Dataset
    embeddings: Floats
    digests: Codes | None = None
    trained_on: Any = None
    fingerprint: str | None = None
    near_duplicates: Codes | None = None

    def take(self, rows: Codes) -> Self:
        arrays = {name: getattr(self, name) for name in (*_COLUMNS, "near_duplicates")}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, data=self.data.take(rows), **taken)

    def strangers(self) -> Self:
        """Without the identities that the model was trained on, since that pushed them apart."""
        return self if self.trained_on is None else self.take(np.flatnonzero(~self._is_learned()))

    def learned(self) -> Self:
        """Only those identities, with all their images."""
        return self.take(np.flatnonzero(self._is_learned()))

    def _is_learned(self) -> Any:
        labels = self.data.codes()
        trained_on = np.zeros(len(labels)) if self.trained_on is None else self.trained_on
        return np.isin(labels, labels[np.asarray(trained_on, bool)])

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        require_free(path, overwrite)
        arrays: dict[str, Any] = {
            name: _as_array(column)
            for name in ("paths", "labels", "groups")
            if (column := getattr(self.data, name)) is not None
        }
        arrays |= {name: getattr(self, name) for name in (*_COLUMNS, "fingerprint")}
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **{name: array for name, array in arrays.items() if array is not None})

    @classmethod
    def load(cls, path: PathLike, labelled: bool = True) -> Self:
        """Read `embeddings` and `labels`, and whichever of the other arrays the file has.

        Unless it must be `labelled`, missing labels are empty.
        """
        source = os.fspath(path)
        try:
            with np.load(source) as file:
                arrays = dict(file)
        except Exception as error:  # zipfile, zlib and NumPy each raise their own
            reason = getattr(error, "strerror", None) or "it is damaged, or is no .npz file"
            if "Object arrays" in str(error):
                reason = "it holds pickled objects, which could run code. Save labels as str or int"
            raise TercetError(f"Cannot read {source}: {reason}.") from error
        if "embeddings" not in arrays or (labelled and "labels" not in arrays):
            needed = "arrays embeddings and labels" if labelled else "array embeddings"
            raise TercetError(f"{source} needs the {needed}, but has: {', '.join(arrays)}.")
        embeddings = arrays["embeddings"]
        if embeddings.ndim != 2:
            raise TercetError(
                f"The embeddings in {source} have shape {embeddings.shape}, not (N, d)."
            )
        columns = {
            name: as_list(arrays[name], f"{name} in {source}", len(embeddings))
            for name in ("paths", "labels", "groups", "digests", "trained_on")
            if name in arrays
        }
        columns.setdefault("labels", [""] * len(embeddings))
        if labelled and not any(label != "" for label in columns["labels"]):
            raise TercetError(
                f"{source} has no labels. Embed a folder with one subfolder per identity."
            )
        paths = columns.get("paths") or [f"row {row}" for row in range(len(embeddings))]
        data = Dataset(
            source, [str(each) for each in paths], columns["labels"], columns.get("groups")
        )
        fingerprint = str(arrays["fingerprint"]) if "fingerprint" in arrays else None
        return cls(data, embeddings, arrays.get("digests"), arrays.get("trained_on"), fingerprint)


def is_vector_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".npz")


def images_or_vectors(
    data: Data, reading: Reading | None, flat: Flat = "names"
) -> Dataset | Embedded:
    return Embedded.load(str(data)) if is_vector_file(data) else read_data(data, reading, flat)


def require_one_model(sets: Sequence[Embedded]) -> None:
    if len({each.fingerprint for each in sets} - {None}) > 1:
        first, last = sets[0].data.source, sets[-1].data.source
        raise TercetError(f"{first} and {last} were embedded by different models.")


def _as_array(column: Sequence[str]) -> Any:
    if not isinstance(column, Column):
        return column
    text = Column(column.values, column.rows)
    array = room_for((len(text),), f"U{max(map(len, text)) or 1}")
    for first in range(0, len(text), AT_ONCE):
        array[first : first + AT_ONCE] = text[first : first + AT_ONCE]
    return array
