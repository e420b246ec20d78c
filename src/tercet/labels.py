"""Labels of any kind as integers, compared exactly."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.errors import ArgumentError

Codes = NDArray[np.signedinteger[Any]]


def as_list(labels: Any, name: str = "labels", rows: int | None = None) -> list[Any]:
    """One plain Python value for each row, from a list, an array or a tensor."""
    if isinstance(labels, str | bytes) or not hasattr(labels, "__iter__"):
        raise ArgumentError(f"{name} must be a sequence, one for each row, but is {labels!r}.")
    if getattr(labels, "ndim", 1) != 1:
        raise ArgumentError(f"{name} must have shape (N,), but has shape {tuple(labels.shape)}.")
    if hasattr(labels, "tolist"):
        values: list[Any] = labels.tolist()
    else:  # a tensor in a list would be told apart by its address
        values = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    if rows is not None and len(values) != rows:
        raise ArgumentError(f"There are {len(values)} {name} for {rows} rows.")
    return values


def encode(*sequences: list[Any], name: str = "labels") -> tuple[list[Any], list[Codes]]:
    """The distinct labels in order of appearance, and each sequence as indices into them."""
    codes: dict[Hashable, int] = {}
    try:
        encoded = [
            np.array([codes.setdefault(label, len(codes)) for label in labels], np.int64)
            for labels in sequences
        ]
    except TypeError as error:
        raise ArgumentError(f"{name} must be numbers or strings, one for each row.") from error
    if any(label != label for label in codes):
        raise ArgumentError(f"Some {name} are NaN, which equals nothing. Drop those rows.")
    return list(codes), encoded


def members(codes: Codes) -> tuple[Codes, Codes]:
    """The rows in order of label, and bounds: label i has order[bounds[i] : bounds[i + 1]]."""
    return codes.argsort(kind="stable"), np.concatenate([[0], np.bincount(codes).cumsum()])


def some_of_each(codes: Codes, most: int) -> Codes:
    """Up to `most` rows of each label, drawn at random but always alike, in order of label."""
    shuffled = np.random.default_rng(0).permutation(len(codes))
    order, bounds = members(codes[shuffled])
    turns = np.arange(len(codes)) - np.repeat(bounds[:-1], np.diff(bounds))
    return shuffled[order[turns < most]]
