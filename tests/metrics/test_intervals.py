import numpy as np
import pytest
from scipy import stats

import tercet
from tercet.metrics import intervals
from tercet.metrics.retrieval import HEADLINE, differences

TRIALS = 600


def simulate(random, identities, size):
    """Two models' scores on new identities, of which some are noisier and some have more images."""
    labels = np.repeat(np.arange(identities), random.integers(3, 9, identities))
    centres, noise = (
        random.normal(size=(identities, size)),
        random.uniform(0.5, 1.5, (identities, 1)),
    )
    rows = centres[labels] + size**0.5 / 6 * noise[labels] * random.normal(size=(len(labels), size))
    return [
        tercet.evaluate_embeddings(each, labels, k=1) for each in (rows, rows[:, : size * 3 // 4])
    ]


@pytest.mark.parametrize(("identities", "size"), [(20, 16), (60, 8), (100, 32)])
def test_intervals_cover_the_truth_95_times_in_100(identities, size):
    """The truth is the mean over all the trials, which is 25 times as precise as one of them."""
    random = np.random.default_rng(0)
    trials = [simulate(random, identities, size) for _ in range(TRIALS)]
    gains = [differences(*pair) for pair in trials]
    for name in HEADLINE:
        scores = [(getattr(first, name), first.intervals[name]) for first, _ in trials]
        for found in (scores, [(gain[name].value, gain[name].interval) for gain in gains]):
            truth = np.mean([value for value, _ in found])
            assert 0.92 <= np.mean([low <= truth <= high for _, (low, high) in found]) <= 0.98


def test_a_perfect_score_on_few_identities_is_not_certain():
    low, high = intervals.interval(np.ones(500), np.arange(500) // 100)
    assert low < 0.5
    assert high == 1


@pytest.mark.parametrize("freedom", [1, 2, 4, 5, 9, 30, 1000])
def test_students_t_equals_scipys(freedom):
    assert intervals._student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), abs=0.01)
