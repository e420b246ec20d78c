"""The report's charts, as SVG. None holds a user's text."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from tercet.evaluation.measure import Evaluation
from tercet.metrics.verification import FEWEST_ERRORS

SAME, BETWEEN, OTHER = "#1b7f79", "#d9a404", "#c8553d"
CHARTED_STEPS = 200
MAPPED_IDENTITIES, MAPPED_IMAGES = 10, 50


def distances(result: Evaluation) -> bytes:
    curve, axes = result.verification.curve, _axes("squared distance", "share of the pairs")
    edges = np.linspace(0, max(curve.thresholds[-1], 1e-6), 61)
    for counts, label, colour in (
        (curve.genuine, "one identity", SAME),
        (curve.impostors, "two identities", OTHER),
    ):
        below = counts[curve.thresholds.searchsorted(edges[1:], "right") - 1]
        axes.stairs(
            np.diff(below, prepend=0) / counts[-1],
            edges,
            fill=True,
            alpha=0.6,
            color=colour,
            label=label,
        )
    if at := result.verification.at_threshold:
        axes.axvline(
            at.threshold,
            color="black",
            linestyle="--",
            label=f"the model's threshold, {at.threshold:.3g}",
        )
    else:
        crossing = curve.thresholds[curve.crossing() + 1]
        axes.axvline(
            crossing,
            color="grey",
            linestyle=":",
            label=f"equal errors on these pairs, {crossing:.3g}",
        )
    axes.legend(
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        fontsize="small",
        columnspacing=1,
    )
    return _svg(axes)


def roc(result: Evaluation) -> bytes:
    curve, axes = result.verification.curve, _axes("false-accept rate", "true-accept rate")
    resolved = curve.impostors >= min(FEWEST_ERRORS, curve.impostors[-1])
    far, tar = (counts[resolved] / counts[-1] for counts in (curve.impostors, curve.genuine))
    axes.plot(far, tar, color=SAME)
    axes.set(xscale="log", xlim=(min(far[0], 0.1), 1), ylim=(0, 1.02))
    return _svg(axes)


def recall(result: Evaluation) -> bytes:
    axes = _axes("k", "recall@k")
    ks = np.arange(1, min(len(result.gallery_set.data), 100) + 1)
    ranks = np.sort(result.per_query.first_rank)
    axes.plot(ks, ranks.searchsorted(ks, "right") / len(ranks), color=SAME)
    axes.set(xscale="log", ylim=(0, 1.02))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    return _svg(axes)


def embedding_map(result: Evaluation) -> bytes:
    """A few identities at random, along the two directions in which their images differ most."""
    labels = result.query_set.data.codes()
    several = np.unique(labels[result.per_query.rows])
    chosen = np.random.default_rng(0).permutation(several)[:MAPPED_IDENTITIES]
    rows = np.concatenate([np.flatnonzero(labels == label)[:MAPPED_IMAGES] for label in chosen])
    vectors = result.query_set.embeddings[rows].astype(np.float64)
    if result.normalized:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    directions, spreads, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = np.pad(directions * spreads, ((0, 0), (0, 1)))[:, :2]
    axes = _axes("first principal component", "second")
    for i, label in enumerate(chosen):
        axes.scatter(
            *points[labels[rows] == label].T, s=16, marker="os^vD"[i % 5], alpha=0.8, linewidths=0
        )
    axes.set(xticks=[], yticks=[])
    return _svg(axes)


def health(steps: Sequence[Mapping[str, Any]]) -> dict[str, bytes]:
    """The course of a training run, with each point a mean over some steps."""
    groups = np.array_split(np.arange(len(steps)), min(len(steps), CHARTED_STEPS))

    def course(name: str) -> list[float]:
        values = np.array([step[name] for step in steps], float)
        return [values[group].mean() for group in groups]

    def chart(up: str, *lines: tuple[str, str, str], shares: bool = False) -> bytes:
        axes = _axes("samples", up)
        for name, label, colour in lines:
            axes.plot(course("samples"), course(name), label=label, color=colour, marker=".", ms=2)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(EngFormatter())
        if not shares:
            axes.yaxis.set_major_formatter("{x:g}")
        if len(lines) > 1:
            axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
        return _svg(axes)

    kinds = ("easy", "easy", SAME), ("semihard", "semi-hard", BETWEEN), ("hard", "hard", OTHER)
    pairs = ("positive_distance", "one identity", SAME), ("negative_distance", "two", OTHER)
    return {
        "Triplets": chart("share of a batch's triplets", *kinds, shares=True),
        "Distances": chart("mean squared distance", *pairs),
        "Effective rank": chart("directions in use", ("effective_rank", "", SAME)),
        "Loss": chart("loss", ("loss", "", OTHER)),
    }


def _axes(across: str, up: str) -> Any:
    # A layout engine would draw each chart twice. This leaves room above for a legend.
    axes = Figure(figsize=(4.6, 3.1)).add_axes((0.15, 0.15, 0.81, 0.7), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def _svg(axes: Any) -> bytes:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None}, transparent=True)
    return file.getvalue()
