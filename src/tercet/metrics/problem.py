"""Labelled vectors, checked and laid out for the kernels."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.counting import ranks
from tercet.counting.components import components
from tercet.counting.jit import Array
from tercet.counting.search import Side
from tercet.errors import ArgumentError
from tercet.labels import Codes, as_list, encode
from tercet.processes import ALONE, ProcessGroup

if TYPE_CHECKING:
    from tercet.counting import tiled_ranks


@dataclass(frozen=True)
class Vectors:
    """Embeddings with their labels.

    A query never matches a row of its own label from its own group. Rows that share an id are
    copies of one image, and are never compared. Rows of one label that share a value in
    `near_duplicates` count as one group, together with the groups that they are in.
    """

    embeddings: Any
    labels: Any
    groups: Any = None
    ids: Any = None
    near_duplicates: Any = None


class Problem:
    """Queries and a gallery, each in order of label. Without a gallery, they are one side."""

    def __init__(
        self,
        queries: Vectors,
        gallery: Vectors | None,
        normalize: bool,
        device: str | None = None,
        processes: ProcessGroup = ALONE,
    ) -> None:
        given = {"": queries} if gallery is None else {"": queries, "gallery ": gallery}
        rows = [
            _matrix(each.embeddings, f"{side}embeddings", normalize) for side, each in given.items()
        ]
        if rows[0].shape[1] != rows[-1].shape[1]:
            raise ArgumentError(
                f"The queries have {rows[0].shape[1]} dimensions and the gallery has "
                f"{rows[-1].shape[1]}. Embed both with one model."
            )

        def column(name: str) -> list[list[Any] | None]:
            return [
                None
                if (values := getattr(each, name)) is None
                else as_list(values, side + name, len(own))
                for (side, each), own in zip(given.items(), rows, strict=True)
            ]

        self.names, labels = encode(*(each or [] for each in column("labels")))
        ids, groups = (_codes_or_unique(column(name), rows, name) for name in ("ids", "groups"))
        self.orders = [codes.argsort(kind="stable") for codes in labels]
        self.given_groups = None if queries.groups is None else groups[0][self.orders[0]]
        self.near_duplicates = 0
        if queries.near_duplicates is not None:
            sets = _codes_or_unique(column("near_duplicates"), rows, "near_duplicates")
            groups = _joined(labels, groups, sets)
            self.near_duplicates = _count_near_duplicates(_joined(labels, sets), ids)
        sides = [
            Side(*(array[order] for array in arrays))
            for order, *arrays in zip(self.orders, rows, labels, ids, groups, strict=True)
        ]
        self.queries, self.gallery = sides[0], sides[-1]
        self.normalized, self.processes = normalize, processes
        on_gpu = getattr(queries.embeddings, "is_cuda", False)
        self.device = device or (str(queries.embeddings.device) if on_gpu else None)

    def histogram(self, slots: Array | None) -> Array:
        own = self.counter.histogram(self.queries, slots, self.processes.rank, self.processes.size)
        return np.sum(self.processes.gather(own), axis=0)

    @cached_property
    def counter(self) -> ranks.Counter | tiled_ranks.Counter:
        if self.device in (None, "cpu"):
            return ranks.Counter(self.gallery)
        from tercet.counting import tiled, tiled_ranks

        device = tiled.find_device(self.device)
        if device.type == "mps":  # it has no float64, without which ties are not exact
            return ranks.Counter(self.gallery)
        return tiled_ranks.Counter(self.gallery, device)


def _matrix(embeddings: Any, name: str, normalize: bool) -> Array:
    """The rows in float64, so that rounding neither makes nor breaks a tie."""
    if hasattr(embeddings, "detach"):
        embeddings = embeddings.detach().cpu().double().numpy()
    try:
        rows = np.asarray(embeddings).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be rows of numbers, all of one length.") from error
    if rows.ndim != 2 or rows.size == 0:
        raise ArgumentError(f"{name} must have shape (N, d), but has shape {rows.shape}.")
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if len(bad := np.flatnonzero(~(lengths < 1e18))):
        raise ArgumentError(
            f"Row {bad[0]} of {name} holds NaN, infinity or a number too large to square "
            f"({len(bad)} of the {len(rows)} rows do)."
        )
    if normalize:
        rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


def _joined(labels: list[Codes], *groupings: list[Codes]) -> list[Codes]:
    """Each side's groups, where rows of one label are joined if any grouping has them together."""
    every_label, firsts = np.concatenate(labels), []
    for grouping in groupings:
        codes = np.unique(np.concatenate(grouping), return_inverse=True)[1]
        keys = every_label * len(codes) + codes
        _, first, same = np.unique(keys, return_index=True, return_inverse=True)
        firsts.append(first[same])
    return np.split(components(np.stack(firsts, 1)), [len(own) for own in labels[:-1]])


def _count_near_duplicates(sets: list[Codes], ids: list[Codes]) -> int:
    """How many queries have in their set an image of the gallery that is no copy of them."""
    size, limits = sum(map(len, sets)), np.iinfo(np.int64)
    lowest, highest = np.full(size, limits.max), np.full(size, limits.min)
    np.minimum.at(lowest, sets[-1], ids[-1])
    np.maximum.at(highest, sets[-1], ids[-1])
    return int(np.count_nonzero((lowest[sets[0]] < ids[0]) | (highest[sets[0]] > ids[0])))


def _codes_or_unique(columns: list[list[Any] | None], rows: list[Array], name: str) -> list[Codes]:
    """Codes for the values that are given. A row without one gets a code of its own."""
    unique = [-1 - side - 2 * np.arange(len(own)) for side, own in enumerate(rows)]
    if not any(columns):
        return unique
    values, codes = encode(
        *(column or [""] * len(own) for column, own in zip(columns, rows, strict=True)), name=name
    )
    blank = [code for code, value in enumerate(values) if value is None or value == ""]
    return [np.where(np.isin(own, blank), new, own) for own, new in zip(codes, unique, strict=True)]
