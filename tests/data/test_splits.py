import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import TercetError
from tercet.data.dataset import Dataset
from tercet.data.splits import TEST, TRAIN, VALIDATION, drop_copies, find_copies, split_data


def dataset(labels, groups=None, parts=None):
    return Dataset(
        "data",
        [f"{i}.png" for i in range(len(labels))],
        [str(each) for each in labels],
        groups,
        parts,
    )


def in_parts(values, split):
    return [{values[row] for row in split.rows(part)} for part in (TRAIN, VALIDATION, TEST)]


@given(st.lists(st.integers(2, 9), min_size=6, max_size=60), st.integers(0, 20), st.integers(0, 99))
def test_no_identity_is_on_two_sides(sizes, singles, seed):
    data = dataset(np.repeat(np.arange(len(sizes) + singles), sizes + [1] * singles))
    split = split_data(data, None, None, seed)
    names = in_parts(data.labels, split)
    assert sum(map(len, names)) == len(sizes) + singles
    assert min(map(len, names)) >= 2
    assert (split.by, split.closed_set) == ("identity", False)


@pytest.mark.parametrize(("identities", "held_out"), [(30, 5), (964, 78), (10_000, 250)])
def test_the_held_out_share_falls_as_the_data_grow(identities, held_out):
    data = dataset(np.arange(2 * identities) // 2)
    assert [len(names) for names in in_parts(data.labels, split_data(data, None, None, 0))[1:]] == [
        held_out
    ] * 2


@given(st.integers(0, 99))
def test_fixed_classes_keep_each_group_whole(seed):
    data = dataset(np.arange(360) // 120, groups=[f"scene {i // 2}" for i in range(360)])
    split = split_data(data, None, None, seed)
    assert list(map(len, in_parts(data.groups, split))) == [120, 30, 30]
    assert in_parts(data.labels, split) == [{"0", "1", "2"}] * 3
    assert split.closed_set


def test_groups_that_span_the_classes_stay_whole():
    data = dataset(np.arange(120) % 10, groups=[f"camera {i // 20}" for i in range(120)])
    assert list(map(len, in_parts(data.groups, split_data(data, "group", None, 0)))) == [4, 1, 1]


@pytest.mark.parametrize("closed", [True, False])
def test_a_users_split_is_honoured_and_completed(closed):
    labels = np.arange(120) % 12 if closed else np.arange(120) // 10
    split = split_data(dataset(labels, parts=["train"] * 100 + ["test"] * 20), None, None, 0)
    assert split.rows(TEST).tolist() == list(range(100, 120))
    assert len(split.rows(VALIDATION)) > 0
    assert (split.by, split.closed_set) == ("user", closed)


def test_copies_never_straddle_a_split_or_serve_as_negatives():
    data = dataset(
        ["Ana", "Ana", "Ana", "Ben", "Cy"], parts=["test", "train", "train", "train", "test"]
    )
    assert drop_copies(data, find_copies([7, 7, 8, 9, 9])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0] * 9, "only one identity"),
        (range(9), "each of its 9 identities has one image(.|\n)*tercet enroll"),
        ([0, 0, 1, 1], "no triplet"),
    ],
)
def test_data_without_triplets_are_refused(labels, message):
    with pytest.raises(TercetError, match=message):
        split_data(dataset(labels), None, None, 0)
