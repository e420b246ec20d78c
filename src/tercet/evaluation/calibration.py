"""Giving a model thresholds from labelled images that it was not trained on."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np

from tercet.data.dataset import Dataset, Skipped
from tercet.data.reading import Data, Reading
from tercet.data.splits import drop_copies, find_copies
from tercet.errors import ArgumentError, TercetError
from tercet.evaluation.forgeries import fit_forgeries
from tercet.evaluation.inputs import embed_alike
from tercet.labels import some_of_each
from tercet.metrics.problem import Problem, Vectors
from tercet.metrics.verification import FARS, count_pairs
from tercet.model.embedded import Embedded, images_or_vectors, require_one_model
from tercet.model.embedder import Embedder, Model
from tercet.model.folder import require_free_folder
from tercet.model.quality import Baseline
from tercet.model.thresholds import FAR, Calibration, Tail, claim_threshold, verification_threshold
from tercet.outputs import PathLike, plain, replacing, require_free

FEWEST_IDENTITIES, ENOUGH_IDENTITIES = 5, 100
# No identity may outweigh the others, and more images than this add time but little knowledge.
IMAGES_EACH, MOST_IMAGES = 20, 30_000
BASELINE_IMAGES = 96


@dataclass(frozen=True)
class OperatingPoint:
    """Two vectors are one identity within this squared `distance`, once scaled to unit length.

    That is from this cosine `similarity` on. A share `far` of the other pairs then pass too.
    """

    far: float
    distance: float
    similarity: float
    estimated: bool


@dataclass(frozen=True)
class Calibrated:
    """`threshold` is `verify`'s at its default rate, and `thresholds` are those at others too.

    Identities that were trained on are `left_out` of the strangers. It also holds against so many
    `impostors`.
    """

    model: str | None
    identities: int
    images: int
    left_out: int
    threshold: float
    estimated: bool
    skipped: tuple[Skipped, ...]
    impostors: int
    thresholds: list[OperatingPoint]


def calibrate(
    data: Data,
    model: Model | None = None,
    out: PathLike | None = None,
    *,
    impostors: Data | None = None,
    reading: Reading | None = None,
    overwrite: bool = False,
) -> Calibrated:
    """Write a copy of the model with thresholds for images like these. One image each is enough.

    `impostors` are filed under the identity that they imitate, and `verify` will turn them away.
    For an .npz file of vectors without a model, the thresholds are the result, and `out` is JSON.
    """
    if out is not None:
        (require_free if model is None else require_free_folder)(out, overwrite)
    elif model is not None:
        raise ArgumentError("Name a folder for the calibrated model, with --out.")
    sources = [images_or_vectors(each, reading) for each in (data, impostors) if each is not None]
    embedder = None if model is None else Embedder.load(model)
    found, *forged = (embed_alike(each, [embedder], None)[0] for each in sources)
    require_one_model([found, *forged])
    unseen, learned = found.strangers(), found.learned()
    calibration = _fit_or_refuse(unseen, learned)
    if forged:
        calibration = replace(calibration, forgeries=fit_forgeries(unseen, forged[0]))
    points = {
        far: OperatingPoint(far, limit.value, 1 - limit.value / 2, limit.estimated)
        for far in (0.1, *FARS)
        if (limit := claim_threshold(calibration, far))
    }
    result = Calibrated(
        None if embedder is None else str(out), calibration.identities, calibration.images,
        learned.data.identities, points[FAR].distance, points[FAR].estimated,
        tuple(each for own in (found, *forged) for each in own.data.skipped),
        calibration.forgeries.images if calibration.forgeries else 0, list(points.values()),
    )  # fmt: skip
    if embedder and out is not None:
        embedder = _with(embedder, calibration, unseen, *forged)
        has_images = isinstance(sources[0], Dataset)
        (with_baseline(embedder, unseen) if has_images else embedder).save(out, overwrite)
    elif out is not None:
        with replacing(out) as draft:
            draft.write_text(json.dumps(plain(result), indent=2) + "\n")
    return result


def _fit_or_refuse(unseen: Embedded, learned: Embedded) -> Calibration:
    source, identities = unseen.data.source, unseen.data.identities
    left_out = learned.data.identities
    if identities < FEWEST_IDENTITIES:
        trained = f", besides {left_out} that the model was trained on" if left_out else ""
        raise TercetError(
            f"Cannot calibrate on {source}: the identities in it number "
            f"{identities}{trained}. It takes {FEWEST_IDENTITIES}, and a hundred are much better."
        )
    calibration = fit_calibration(unseen, learned)
    if not (calibration and verification_threshold(calibration, FAR)):
        raise TercetError(
            f"Cannot calibrate on {source}: the model gives different identities the same vector."
        )
    return calibration


def with_calibration(model: Embedder, held_out: Embedded, learned: Embedded | None) -> Embedder:
    return _with(model, fit_calibration(held_out, learned), held_out)


def _with(model: Embedder, calibration: Calibration | None, *sources: Embedded) -> Embedder:
    known = [each.digests for each in sources if each.digests is not None]
    seen = replace(model.seen, calibration=np.concatenate([np.zeros(0, np.int64), *known]))
    return replace(model, calibration=calibration, seen=seen)


def with_baseline(model: Embedder, strangers: Embedded) -> Embedder:
    """Add to its calibration how ordinary photos differ from poor ones."""
    held_out = strangers.data
    labels, preprocessing = held_out.codes(), model.config.preprocessing
    if not model.calibration or held_out.identities < FEWEST_IDENTITIES:
        return model  # the mean of fewer would say too much of each
    some = some_of_each(labels, -(-BASELINE_IMAGES // held_out.identities))
    rows = np.random.default_rng(0).permutation(some)[:BASELINE_IMAGES]
    crops = np.stack([preprocessing(path, held_out.face) for path in held_out.take(rows).paths])
    baseline = Baseline.of(model.embed_crops, crops, strangers.embeddings[rows], labels[rows])
    return replace(model, calibration=replace(model.calibration, baseline=baseline))


def fit_calibration(strangers: Embedded, learned: Embedded | None = None) -> Calibration | None:
    """None if there are no two strangers to compare.

    A few strangers may hold no look-alikes by luck, so they are also compared with identities that
    the model has `learned`. The pairs among those get a tail of their own.
    """
    own = _some_of(strangers, MOST_IMAGES)
    if (count := len(np.unique(own.labels))) < 2:
        return None
    if learned is None or learned.data.identities < 2:
        return Calibration(count, len(own.labels), _tail(own))
    others = _some_of(learned, ENOUGH_IDENTITIES)
    added = others.labels < ENOUGH_IDENTITIES - count
    everyone = Vectors(
        np.concatenate([own.embeddings, others.embeddings[added]]),
        np.concatenate([own.labels, -1 - others.labels[added]]),
    )
    tail = _tail(own, everyone if added.any() else None)
    return Calibration(count, len(own.labels), tail, learned=_tail(others))


def _some_of(found: Embedded, identities: int) -> Vectors:
    """Of so many identities at most, which are drawn at random and numbered from 0."""
    if found.digests is not None:
        found = found.take(drop_copies(found.data, find_copies(found.digests)))
    count = found.data.identities
    labels = np.random.default_rng(0).permutation(count)[found.data.codes()]
    each = min(IMAGES_EACH, MOST_IMAGES // max(min(count, identities), 1))
    rows = some_of_each(labels, each)
    rows = rows[labels[rows] < identities]
    return Vectors(found.embeddings[rows], labels[rows])


def _tail(queries: Vectors, with_others: Vectors | None = None) -> Tail:
    own, everyone = (len(np.unique(each.labels)) for each in (queries, with_others or queries))
    curve = count_pairs(Problem(queries, with_others, normalize=True))
    # Each bin stands for its lower edge, so that a threshold never lets in more than its share.
    distances, impostors = curve.thresholds[1:] * (1 - 2**-9), curve.impostors[1:]
    return Tail.of_pairs(distances, impostors, own, math.comb(own, 2) + own * (everyone - own))
