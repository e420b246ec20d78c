from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.evaluation import AccuracyCalculator, CustomKNN

import tercet
from tercet.metrics import retrieval

LINE, NAMES = np.array([[0.0], [2], [1], [4], [5], [9]]), list("AABBCC")


def clusters(count, classes, size=8, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    return random.normal(size=(classes, size))[labels] + random.normal(size=(count, size)), labels


def by_sorting(distances, same, barred, k):
    """Each query's recall@1, AP, AP@R, recall@k and AP@k, from its whole sorted row."""
    scores = []
    for row, right, out in zip(distances, same, barred, strict=True):
        ranked = sorted(zip(row[~out].tolist(), right[~out].tolist(), strict=True))
        ranks = [rank for rank, (_, match) in enumerate(ranked, 1) if match]

        def ap_at(k, ranks=ranks):
            return sum(i / rank for i, rank in enumerate(ranks, 1) if rank <= k) / min(
                len(ranks), k
            )

        if ranks:
            scores.append(
                [ranks[0] == 1, ap_at(len(row)), ap_at(len(ranks)), ranks[0] <= k, ap_at(k)]
            )
    return np.array(scores, float)


def means(result, k):
    return [result.recall_at_1, result.map, result.map_at_r, result.recall_at[k], result.map_at[k]]


def squared(rows, others):
    return np.square(rows[:, None] - others).sum(-1)


@pytest.mark.parametrize("offset", [0, 0.1, 1e6])
def test_worked_values(counted_on, offset):
    result = tercet.evaluate_embeddings(LINE + offset, NAMES, normalize=False, device=counted_on)
    assert means(result, 1)[:3] == pytest.approx([0.166667, 0.458333, 0.166667], abs=1e-6)
    assert not result.normalized


def test_matches_at_ranks_1_6_7_and_8(counted_on):
    gallery = tercet.Vectors(np.arange(1.0, 9)[:, None], list("ABBBBAAA"))
    result = tercet.evaluate_embeddings(
        [[0.0]], ["A"], gallery=gallery, normalize=False, device=counted_on
    )
    assert means(result, 5) == pytest.approx([1, 0.565476, 0.25, 1, 0.25], abs=1e-6)


@given(
    count=st.integers(12, 150),
    classes=st.integers(3, 10),
    seed=st.integers(0, 99),
    grid=st.booleans(),
)
def test_metrics_with_groups_copies_and_ties_equal_sorting(
    counted_on, monkeypatch, count, classes, seed, grid
):
    monkeypatch.setattr(retrieval, "BLOCK", 1)
    rows, labels = clusters(count, classes, 3, seed)
    rows = rows.round() if grid else rows
    groups, ids = np.arange(count) % 4, np.arange(count) % (count - 3)
    same = labels[:, None] == labels
    truth = by_sorting(
        squared(rows, rows), same, same & (groups[:, None] == groups) | (ids[:, None] == ids), 5
    )
    result = tercet.evaluate_embeddings(
        rows, labels, groups=groups, ids=ids, normalize=False, device=counted_on
    )
    assert means(result, 5) == pytest.approx(truth.mean(0), abs=1e-12)
    assert result.per_query.map == pytest.approx(truth[:, 1], abs=1e-12)
    assert (result.queries, result.left_out) == (len(truth), count - len(truth))
    for found, codes in ((result.by_identity, labels), (result.by_group, groups)):
        codes = codes[result.per_query.rows]
        assert found.map == pytest.approx(
            np.mean([truth[codes == code, 1].mean() for code in set(codes)])
        )


@pytest.mark.parametrize("classes", [2, 300])
def test_a_separate_gallery_of_several_tiles_equals_sorting(counted_on, classes):
    rows, labels = clusters(1400, classes, 140)
    queries, gallery = slice(0, 250), slice(250, None)
    same, distances = (
        labels[queries, None] == labels[gallery],
        squared(rows[queries], rows[gallery]),
    )
    result = tercet.evaluate_embeddings(
        rows[queries],
        labels[queries],
        gallery=tercet.Vectors(rows[gallery], labels[gallery]),
        normalize=False,
        device=counted_on,
    )
    assert means(result, 10) == pytest.approx(
        by_sorting(distances, same, same & False, 10).mean(0), abs=1e-12
    )
    assert np.array_equal(
        result.per_query.rivals, np.where(same, np.inf, distances).argmin(1)[result.per_query.rows]
    )


@pytest.mark.parametrize(("classes", "block"), [(3, 1 << 21), (400, 1 << 21), (400, 6000)])
def test_queries_that_share_their_distances_equal_sorting(monkeypatch, classes, block):
    monkeypatch.setattr(retrieval, "BLOCK", block)
    rows, labels = clusters(1200, classes, 4)
    rows, labels, ids = rows.round(), np.sort(labels), np.arange(1200) % 1100
    distances, same, copies = squared(rows, rows), labels[:, None] == labels, ids[:, None] == ids
    found = tercet.evaluate_embeddings(rows, labels, ids=ids, normalize=False).per_query
    assert found.map == pytest.approx(by_sorting(distances, same, copies, 5)[:, 1], abs=1e-12)
    rivals = np.where(same | copies, np.inf, distances).argmin(1)
    assert np.array_equal(found.rivals, rivals[found.rows])


def test_normalising_does_not_break_exact_ties(counted_on):
    random = np.random.default_rng(0)
    rows, labels = (
        random.integers(0, 3, (80, 5)) + np.eye(5, dtype=int)[np.arange(80) % 5],
        np.arange(80) % 6,
    )
    exact = np.array([[-Fraction(int(a @ b) ** 2, int(b @ b)) for b in rows] for a in rows])
    truth = by_sorting(exact, labels[:, None] == labels, np.eye(80, dtype=bool), 5)
    assert means(tercet.evaluate_embeddings(rows, labels, device=counted_on), 5) == pytest.approx(
        truth.mean(0), abs=1e-12
    )


def test_metrics_equal_pytorch_metric_learning():
    rows, labels = map(torch.from_numpy, clusters(400, 30))
    names = "precision_at_1", "mean_average_precision", "mean_average_precision_at_r"
    peer = AccuracyCalculator(
        names, knn_func=CustomKNN(LpDistance()), device=torch.device("cpu")
    ).get_accuracy(rows, labels)
    result = tercet.evaluate_embeddings(rows.requires_grad_(), labels)
    assert means(result, 1)[:3] == pytest.approx([peer[name] for name in names], abs=1e-6)


@pytest.mark.parametrize("lengths", [1, np.arange(1.0, 7)[:, None] / 7])
def test_a_collapsed_model_scores_the_minimum(counted_on, lengths):
    result = tercet.evaluate_embeddings(
        np.tile([0.3, 0.7, 0.1], (6, 1)) * lengths, NAMES, device=counted_on
    )
    assert (result.recall_at_1, result.map) == pytest.approx((0, 1 / 5))


def test_row_order_and_the_kind_of_label_do_not_matter():
    rows, labels = clusters(200, 20, 2)
    rows, order = rows.round(), np.random.default_rng(1).permutation(200)
    expected = means(tercet.evaluate_embeddings(rows, labels), 5)
    for other in (labels + 2**53, -labels, labels.astype(str)):
        assert means(tercet.evaluate_embeddings(rows[order], other[order]), 5) == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"embeddings": np.where(LINE == 4, np.nan, LINE)}, "Row 3 of embeddings holds NaN"),
        ({"embeddings": LINE[:, 0]}, r"shape \(6,\)"),
        ({"embeddings": [[1], [1, 2]]}, "all of one length"),
        ({"labels": NAMES[:4]}, "4 labels for 6 rows"),
        ({"groups": [1]}, "1 groups for 6 rows"),
        ({"labels": list("ABCDEF")}, "None of the 6 queries has a match"),
        ({"labels": list("AAAAAA")}, "only one identity"),
        (
            {"gallery": tercet.Vectors(np.ones((2, 3)), list("AB"))},
            "1 dimensions and the gallery has 3",
        ),
        ({"k": 0}, "k must be"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_bad_input_gets_a_message_and_no_number(arguments, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.evaluate_embeddings(**{"embeddings": LINE, "labels": NAMES, **arguments})
