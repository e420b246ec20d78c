import numpy as np
import pytest
from sklearn.metrics import roc_curve

from tercet.metrics.problem import Problem, Vectors
from tercet.metrics.verification import verify_all_pairs


@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("separate", [False, True])
def test_the_roc_equals_scikit_learns(counted_on, grid, separate):
    random = np.random.default_rng(0)
    labels, groups = random.integers(40, size=900), random.integers(5, size=900)
    rows = 1.5 * random.normal(size=(40, 6))[labels] + random.normal(size=(900, 6))
    rows = rows.round() if grid else rows
    same, pairs = labels[:, None] == labels, np.triu(np.ones((900, 900), bool), 1)
    if separate:
        pairs[300:], pairs[:, :300] = False, False
    pairs &= ~(same & (groups[:, None] == groups))
    distances, same = np.square(rows[:, None] - rows).sum(-1)[pairs], same[pairs]
    far, tar, _ = roc_curve(same, -distances, drop_intermediate=False)

    sides = [slice(300), slice(300, None)] if separate else [slice(None)]
    vectors = [Vectors(rows[side], labels[side], groups[side]) for side in sides]
    result = verify_all_pairs(
        Problem(vectors[0], vectors[1] if separate else None, False, counted_on), threshold=7.0
    )

    assert (result.genuine_pairs, result.impostor_pairs) == (same.sum(), (~same).sum())
    for rate, found in result.tar_at_far.items():
        assert found == (
            pytest.approx(tar[far <= rate].max()) if rate * (~same).sum() >= 3 else None
        )
    assert result.tar_at_far[1e-4] is not None
    assert result.equal_error_rate == pytest.approx(np.interp(1, far + tar, far), abs=1e-5)
    assert result.at_threshold.tar == pytest.approx((distances[same] <= 7).mean())
    assert result.at_threshold.far == pytest.approx((distances[~same] <= 7).mean())


def test_a_rate_that_was_never_seen_is_unresolved_not_zero():
    problem = Problem(Vectors(np.array([[0.0], [0.1], [5], [5.1]]), list("AABB")), None, False)
    result = verify_all_pairs(problem, threshold=1.0)
    assert (result.at_threshold.tar, result.at_threshold.far) == (1, None)
    assert set(result.tar_at_far.values()) == {None}


def test_collapsed_vectors_are_no_better_than_a_coin():
    result = verify_all_pairs(Problem(Vectors(np.ones((40, 3)), np.arange(40) // 4), None, True))
    assert (result.equal_error_rate, result.tar_at_far[1e-2]) == (0.5, 0)
