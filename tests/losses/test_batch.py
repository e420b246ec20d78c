import brute_force
import numpy as np
import pytest
import torch
from gradients import assert_agree, batch, differentiate
from hypothesis import given, settings
from hypothesis import strategies as st

import tercet
from tercet.counting import tiled
from tercet.losses.batch import _say_once

RULES = ["all", "hard", "semihard", "nearest-farther"]
EVERY_RULE = [*RULES, "random"]
LINE = torch.tensor([[0.0], [2], [1], [4], [5], [9]])
NAMES = list("AABBCC")


def assert_matches_brute_force(device, rows, labels, name="batch_triplet_loss", **options):
    found = differentiate(
        lambda z: getattr(tercet, name)(z, labels, **options), rows, device=device
    )
    truth = differentiate(lambda z: getattr(brute_force, name)(z, labels, **options), rows.double())
    assert_agree(found, truth)


@pytest.mark.parametrize(
    ("mining", "squared_values", "plain_values"),
    [
        ("all", (10.727273, 4.916667, 118), (2.735294, 1.9375, 46.5)),
        ("hard", (13.4, 11.166667, 67), (3.833333, 3.833333, 23)),
        ("semihard", (4.333333, 4.333333, 13), (1.5, 1.5, 13.5)),
        ("nearest-farther", (1, 0.166667, 1), (1.333333, 1.333333, 8)),
    ],
)
@pytest.mark.parametrize("offset", [0, 10_000])
def test_worked_values(device, mining, squared_values, plain_values, offset):
    rows = (LINE + offset).to(device)
    for margin, squared, values in ((6, True, squared_values), (2.5, False, plain_values)):
        for reduction, value in zip(("active", "mean", "sum"), values, strict=True):
            loss = tercet.batch_triplet_loss(rows, NAMES, margin, mining, reduction, squared)
            assert loss.item() == pytest.approx(value, abs=2e-6)


def test_worked_contrastive_value(device):
    loss = tercet.batch_contrastive_loss(LINE.to(device), NAMES, margin=6)
    assert loss.item() == pytest.approx(3.066667, abs=1e-6)


@given(
    count=st.integers(1, 30),
    size=st.sampled_from([1, 3, 17, 70, 150]),
    classes=st.integers(1, 8),
    seed=st.integers(0, 1000),
    mining=st.sampled_from(RULES),
    reduction=st.sampled_from(["active", "mean", "sum"]),
    squared=st.booleans(),
    margin=st.sampled_from([0, 0.2, 1.5]),
)
def test_loss_and_gradient_equal_brute_force(device, count, size, classes, seed, **options):
    assert_matches_brute_force(device, *batch(count, size, classes, seed), **options)


def test_the_plain_distance_of_a_near_pair_keeps_its_digits(device):
    assert_matches_brute_force(device, *batch(17, 1, 2, seed=1), margin=0, squared=False)


@given(seed=st.integers(0, 1000), mining=st.sampled_from(RULES), squared=st.booleans())
@settings(max_examples=15)
def test_ties_on_a_grid_equal_brute_force(device, seed, mining, squared):
    rows, labels = batch(16, 1, 3, seed)
    rows = (rows * 2).round() + 100
    options = {"margin": 1, "mining": mining, "squared": squared}
    loss = tercet.batch_triplet_loss(rows.to(device), labels, **options)
    assert loss.item() == pytest.approx(brute_force.batch_triplet_loss(rows, labels, **options))


@pytest.mark.parametrize("squared", [True, False])
def test_contrastive_equals_brute_force(device, squared):
    assert_matches_brute_force(
        device, *batch(), "batch_contrastive_loss", margin=1.5, squared=squared
    )


@pytest.mark.parametrize("mining", ["hard", "nearest-farther"])
@pytest.mark.parametrize("squared", [True, False])
def test_soft_margin_equals_brute_force(device, mining, squared):
    assert_matches_brute_force(device, *batch(), margin="soft", mining=mining, squared=squared)


@pytest.mark.parametrize("mining", [*RULES, "pairs"])
def test_references_and_ids_equal_brute_force(device, mining):
    (rows, labels), (references, reference_labels) = batch(9), batch(300, classes=25, seed=1)
    options = {
        "reference_labels": reference_labels,
        "ids": torch.arange(9) % 7,
        "reference_ids": torch.arange(300) % 11,
        **({} if mining == "pairs" else {"mining": mining}),
    }
    name = "batch_contrastive_loss" if mining == "pairs" else "batch_triplet_loss"

    def through(module):
        return lambda z, r: getattr(module, name)(z, labels, references=r, **options)

    found = differentiate(through(tercet), rows, references, device=device)
    assert_agree(found, differentiate(through(brute_force), rows.double(), references.double()))


@pytest.mark.parametrize("mining", RULES)
def test_classes_of_many_hundreds_equal_brute_force(device, mining):
    (rows, labels), (references, reference_labels) = batch(2, 3, 2), batch(900, 3, 2, seed=1)
    options = {"reference_labels": reference_labels, "mining": mining}
    found = differentiate(
        lambda z, r: tercet.batch_triplet_loss(z, labels, references=r, **options),
        rows,
        references,
        device=device,
    )
    truth = differentiate(
        lambda z, r: brute_force.batch_triplet_loss(z, labels, references=r, **options),
        rows.double(),
        references.double(),
    )
    assert_agree(found, truth)


def test_shares_of_the_anchors_add_up_to_the_whole_batch(device):
    rows, labels = batch()
    rows, ids = rows.to(device), torch.arange(len(rows))
    whole = {"references": rows, "reference_labels": labels, "reference_ids": ids}
    shares = [
        tercet.batch_triplet_loss(rows[own], labels[own], reduction="sum", ids=ids[own], **whole)
        for own in (slice(0, 7), slice(7, None))
    ]
    assert sum(shares).item() == pytest.approx(
        tercet.batch_triplet_loss(rows, labels, reduction="sum").item()
    )


@pytest.mark.parametrize("mining", EVERY_RULE)
def test_one_photo_under_two_names_is_no_negative(device, mining):
    rows = torch.tensor([[0.0], [0.1], [0.0], [9.0]], device=device)
    labels, ids = ["Ana", "Ana", "Ben", "Cy"], ["x", "y", "x", "z"]
    _, stats = tercet.batch_triplet_loss(rows, labels, mining=mining, ids=ids, return_stats=True)
    assert (stats.easy, stats.semihard, stats.hard) == (2, 1, 0)
    a, _, n = tercet.mine_triplets(rows, labels, mining=mining, ids=ids)
    assert (0, 2) not in zip(a.tolist(), n.tolist(), strict=True)


def test_random_mining_follows_the_seed_and_averages_to_batch_all(device):
    rows = batch(8, 2)[0].to(device)
    labels = torch.arange(8) // 4

    def draw(seed):
        torch.manual_seed(seed)
        return tercet.batch_triplet_loss(rows, labels, 1, "random", "mean").item()

    draws = [draw(seed) for seed in range(30)]
    assert draw(0) == pytest.approx(draws[0])
    truth = brute_force.batch_triplet_loss(rows.cpu(), labels, 1, "all", "mean").item()
    assert abs(np.mean(draws) - truth) < 4 * np.std(draws) / 30**0.5


@pytest.mark.parametrize("mining", RULES)
def test_statistics_sort_every_triplet(device, mining):
    rows, labels = batch()
    _, stats = tercet.batch_triplet_loss(rows.to(device), labels, 0.5, mining, return_stats=True)
    d, (positive, negative) = brute_force.distances(rows, rows, True), brute_force.masks(labels)
    lead = torch.stack(
        [d[a, n] - d[a, p] for a, p, n in brute_force.triplets(d, positive, negative, "all", 0)]
    )
    assert stats.hard == (lead < 0).sum()
    assert stats.semihard == ((lead >= 0) & (lead < 0.5)).sum()
    assert stats.easy == (lead >= 0.5).sum()
    assert stats.selected == len(brute_force.triplets(d, positive, negative, mining, 0.5))
    assert stats.positive_distance.item() == pytest.approx(d[positive].mean().item())
    assert stats.negative_distance.item() == pytest.approx(d[negative].mean().item())


@pytest.mark.parametrize("mining", RULES)
def test_listed_triplets_are_the_selected_ones(mining, monkeypatch):
    monkeypatch.setattr(tiled.Batch.tiles, "__defaults__", (100,))
    rows, labels = batch()
    d = brute_force.distances(rows, rows, True)
    listed = torch.stack(tercet.mine_triplets(rows, labels, 0.5, mining), 1).tolist()
    truth = brute_force.triplets(d, *brute_force.masks(labels), mining, 0.5)
    assert sorted(map(tuple, listed)) == sorted(truth)


@pytest.mark.parametrize("mining", RULES)
@pytest.mark.parametrize("squared", [True, False])
def test_many_tiles_and_threads_agree_with_float64(mining, squared, two_threads):
    rows, labels = batch(701, 96, 120)
    found = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, 0.2, mining, squared=squared), rows
    )

    def listed(z):
        a, p, n = tercet.mine_triplets(z, labels, 0.2, mining, squared)
        d = torch.cdist(z, z) ** (1 + squared)
        losses = (d[a, p] - d[a, n] + 0.2).relu()
        return losses.sum() / (losses > 0).sum()

    # A few triplets lie within float32's rounding of a boundary, and so fall on its other side.
    assert_agree(
        found, differentiate(listed, rows.double()), 1e-4 if mining in ("all", "hard") else 3e-2
    )
    exact = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, 0.2, mining, squared=squared), rows.double()
    )
    assert_agree(exact, differentiate(listed, rows.double()), 1e-9)


def test_the_plain_path_gives_one_answer_for_any_tile_size(monkeypatch):
    monkeypatch.setattr("tercet.losses.backends.choose", lambda rows: "torch")
    monkeypatch.setattr(tiled, "TILE_ENTRIES", 100)
    assert_matches_brute_force("cpu", *batch())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(
    ("mining", "reduction"), [("all", "sum"), ("hard", "active"), ("random", "mean")]
)
def test_a_row_that_is_not_finite_gives_nan(device, bad, mining, reduction):
    rows, labels = batch(8)
    rows[3, 1], labels[3] = bad, 99
    loss, gradient = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, 0.2, mining, reduction), rows, device=device
    )
    assert loss.isnan()
    assert gradient.isnan().any()


@pytest.mark.parametrize("mining", ["all", "semihard"])
def test_equal_rows_have_a_finite_plain_gradient(device, mining):
    rows, labels = batch()
    rows[1] = rows[2] = rows[0]
    labels[:3] = torch.tensor([0, 0, 1])
    assert_matches_brute_force(device, rows, labels, squared=False, mining=mining)


def test_nearly_equal_rows_have_an_exact_plain_gradient():
    rows, labels = batch()
    rows[1] = rows[0] + 1e-7
    assert_matches_brute_force("cpu", rows, labels, squared=False, margin=1)


def test_a_zero_row_has_a_bounded_gradient_when_normalised(device):
    rows, labels = batch()
    rows[0] = 0
    _, gradient = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, normalize=True), rows, device=device
    )
    assert gradient.abs().max() < 10


def test_normalising_equals_doing_it_first(device):
    rows, labels = batch()
    found = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, normalize=True), rows, device=device
    )
    truth = differentiate(
        lambda z: brute_force.batch_triplet_loss(z / z.norm(dim=1, keepdim=True), labels),
        rows.double(),
    )
    assert_agree(found, truth)


@pytest.mark.parametrize("offset", [1e3, -1e4])
def test_rows_far_from_the_origin_do_not_cancel(device, offset):
    rows, labels = batch()
    assert_matches_brute_force(device, rows + offset, labels)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rows_are_summed_wider(device, dtype):
    rows, labels = batch()
    rows = (rows * 300).to(dtype)
    with torch.autocast(device, torch.bfloat16):
        loss, gradient = differentiate(
            lambda z: tercet.batch_triplet_loss(z, labels), rows, device=device
        )
    assert (loss.dtype, gradient.dtype) == (torch.float32, dtype)
    assert loss.item() == pytest.approx(brute_force.batch_triplet_loss(rows, labels).item(), 1e-5)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda labels: labels + 2**53,
        lambda labels: -labels.int(),
        lambda labels: labels.double() / 3,
        lambda labels: labels.numpy().astype(np.uint64) + 2**63,
        lambda labels: [2**70 + label for label in labels.tolist()],
        lambda labels: ["0" * label + "7" for label in labels.tolist()],
        list,
    ],
)
def test_labels_of_any_kind_are_compared_exactly(device, disguise):
    rows, labels = batch(12)
    loss = tercet.batch_triplet_loss(rows.to(device), disguise(labels))
    assert loss.item() == pytest.approx(brute_force.batch_triplet_loss(rows, labels).item())


@pytest.mark.parametrize("labels", [[], [0], [0, 0, 0], [0, 1, 2]])
@pytest.mark.parametrize("mining", EVERY_RULE)
def test_no_triplet_gives_zero_with_a_zero_gradient(device, labels, mining):
    loss, gradient = differentiate(
        lambda z: tercet.batch_triplet_loss(z, labels, mining=mining),
        batch(len(labels))[0],
        device=device,
    )
    assert loss == 0
    assert not gradient.any()


@pytest.mark.parametrize("mining", EVERY_RULE)
@pytest.mark.parametrize("squared", [True, False])
def test_collapse_costs_the_margin(device, mining, squared):
    rows = torch.full((6, 7), 0.37, device=device)
    assert tercet.batch_triplet_loss(
        rows, NAMES, 0.2, mining, squared=squared
    ).item() == pytest.approx(0.2)
    assert tercet.batch_triplet_loss(rows, NAMES, 0, mining, squared=squared) == 0


def test_more_triplets_than_int32_holds_are_counted_exactly():
    rows, labels = torch.zeros(2200, 2), torch.arange(2200) % 2
    loss, stats = tercet.batch_triplet_loss(rows, labels, return_stats=True)
    assert stats.active == stats.semihard == 2200 * 1099 * 1100 > 2**31
    assert loss.item() == pytest.approx(0.2)


def test_strided_rows_and_a_scaled_loss_backpropagate(device):
    rows, labels = batch(12, 12)
    found = differentiate(
        lambda z: 8 * tercet.batch_triplet_loss(z.T[:, ::2], labels), rows, device=device
    )
    truth = differentiate(
        lambda z: 8 * brute_force.batch_triplet_loss(z.T[:, ::2], labels), rows.double()
    )
    assert_agree(found, truth)


def test_references_of_other_identities_give_zero_and_one_notice(capsys):
    _say_once.cache_clear()
    for _ in range(2):
        assert tercet.TripletLoss()(LINE, NAMES, references=-LINE, reference_labels=["Z"] * 6) == 0
    assert capsys.readouterr().err.count("No reference has an anchor's label") == 1


def test_a_second_derivative_is_refused_not_wrong():
    rows = LINE.clone().requires_grad_()
    with pytest.raises(tercet.TercetError, match="second derivative"):
        torch.autograd.grad(tercet.batch_triplet_loss(rows, NAMES), rows, create_graph=True)


def test_modules_hold_the_settings():
    assert tercet.TripletLoss(6, "hard", "sum")(LINE, NAMES) == 67
    assert tercet.ContrastiveLoss(6)(LINE, NAMES).item() == pytest.approx(3.066667)
    assert "mining='hard'" in repr(tercet.TripletLoss(mining="hard"))
    with pytest.raises(tercet.TercetError, match="semi-hard"):
        tercet.TripletLoss(mining="semi-hard")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"embeddings": LINE[:, 0]}, r"embeddings must have shape \(N, d\), but has shape \(6,\)"),
        ({"embeddings": LINE.numpy()}, "embeddings must be a torch.Tensor"),
        ({"labels": NAMES[:5]}, "5 labels for 6 rows"),
        ({"labels": torch.arange(5)}, r"labels has shape \(5,\), but there are 6 rows"),
        ({"labels": torch.zeros(6, 2)}, r"labels has shape \(6, 2\)"),
        ({"labels": [float("nan")] * 6}, "NaN"),
        ({"mining": "hardest"}, "Unknown mining 'hardest'"),
        ({"reduction": "max"}, "Unknown reduction 'max'"),
        ({"margin": -1}, "margin must be"),
        ({"margin": "soft"}, "soft margin"),
        ({"references": LINE}, "reference_labels"),
        (
            {"references": -LINE, "reference_labels": torch.arange(6)},
            "labels are strings, but reference_labels are numbers",
        ),
        (
            {"references": -LINE, "reference_labels": np.array(NAMES, "S")},
            "labels are strings, but reference_labels are bytes",
        ),
        (
            {
                "references": -LINE,
                "reference_labels": NAMES,
                "ids": range(6),
                "reference_ids": NAMES,
            },
            "ids are numbers, but reference_ids are strings",
        ),
        ({"references": torch.zeros(6, 2), "reference_labels": NAMES}, "2 columns"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.batch_triplet_loss(**{"embeddings": LINE, "labels": NAMES, **arguments})
