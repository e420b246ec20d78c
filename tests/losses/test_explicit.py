import copy

import pytest
import torch

import tercet


def points(*rows):
    return [torch.tensor([row], dtype=torch.float32, requires_grad=True) for row in rows]


@pytest.mark.parametrize(
    ("positive", "negative", "loss"),
    [
        ((1, 0), (2, 0), 0),
        ((2, 0), (0, 1), 3.2),
        ((1, 0), (0, 1.2**0.5), 0),
        ((0.5**0.5, 0), (0, 0.51**0.5), 0.19),
        ((0.5**0.5, 0), (0, 0.7**0.5), 0),
        ((1, 0), (0, 0.5), 0.95),
        ((0, 0), (0, 0), 0.2),
    ],
)
def test_worked_values(positive, negative, loss):
    assert tercet.triplet_loss(*points((0, 0), positive, negative)).item() == pytest.approx(
        loss, abs=1e-6
    )


def test_an_active_triplet_has_the_textbook_gradients():
    a, p, n = points((0, 0), (1, 0), (0, 0.5))
    tercet.triplet_loss(a, p, n).backward()
    assert n.grad.tolist() == [[0, -1]]
    torch.testing.assert_close((a.grad, p.grad, n.grad), (2 * (n - p), 2 * (p - a), 2 * (a - n)))


def test_the_boundary_has_no_gradient(device):
    a, p, n = points((0, 0), (1, 0), (1, 0.5))
    tercet.triplet_loss(a, p, n, margin=0.25).backward()
    references = torch.cat([p, n]).to(device)
    for mining in ("all", "hard", "semihard", "nearest-farther", "random"):
        options = {"references": references, "reference_labels": [0, 1], "mining": mining}
        tercet.batch_triplet_loss(a.to(device), [0], 0.25, **options).backward()
    assert not any(each.grad.any() for each in (a, p, n))


def test_collapse_costs_nothing_without_a_margin():
    assert tercet.triplet_loss(*points((3, 3), (3, 3), (3, 3)), margin=0) == 0


def test_a_shared_weight_gets_the_sum_of_three_branches():
    torch.manual_seed(0)
    shared, inputs = torch.nn.Linear(5, 3), torch.randn(3, 8, 5)
    copies = [copy.deepcopy(shared) for _ in inputs]
    tercet.triplet_loss(*map(shared, inputs)).backward()
    tercet.triplet_loss(*(branch(x) for branch, x in zip(copies, inputs, strict=True))).backward()
    total = sum(branch.weight.grad for branch in copies)
    torch.testing.assert_close(shared.weight.grad, total, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("same", "loss"), [(1, 1), (0, 0), ([True], 1)])
def test_worked_contrastive_values(same, loss):
    assert tercet.contrastive_loss(*points((0, 0), (1, 0)), same) == loss


@pytest.mark.parametrize(
    ("reduction", "loss"), [("mean", 1.6), ("sum", 3.2), ("active", 3.2), ("none", [0, 3.2])]
)
def test_reductions(reduction, loss):
    rows = torch.zeros(2, 2), torch.tensor([[1.0, 0], [2, 0]]), torch.tensor([[2.0, 0], [0, 1]])
    assert tercet.triplet_loss(*rows, reduction=reduction).tolist() == pytest.approx(loss)


def test_no_rows_give_zero_with_a_gradient():
    rows = torch.zeros(0, 4, requires_grad=True)
    loss = tercet.triplet_loss(rows, rows, rows)
    assert loss == 0
    assert loss.requires_grad


def test_equal_rows_have_a_finite_plain_gradient():
    a, p, n = points((1, 1), (1, 1), (1, 1.1))
    tercet.triplet_loss(a, p, n, squared=False).backward()
    assert a.grad.tolist() == [[0, 1]]


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_a_row_that_is_not_finite_gives_nan(bad):
    assert tercet.triplet_loss(*points((0, 0), (1, 0), (bad, 0))).isnan()
    assert tercet.triplet_loss(*points((0, 0), (bad, 0), (1, 0))).isnan()
    assert tercet.contrastive_loss(*points((0, 0), (bad, 0)), 0).isnan()


def test_half_precision_does_not_overflow():
    a, p, n = (each.half() for each in points((0, 0), (400, 0), (300, 0)))
    assert tercet.triplet_loss(a, p, n, margin=0).item() == 70_000


def test_bad_arguments_are_named():
    rows = torch.zeros(4, 2)
    with pytest.raises(tercet.TercetError, match=r"negative \(1, 2\)"):
        tercet.triplet_loss(rows, rows, rows[:1])
    with pytest.raises(tercet.TercetError, match=r"same has shape \(4, 1\)"):
        tercet.contrastive_loss(rows, rows, torch.ones(4, 1))
    with pytest.raises(tercet.TercetError, match="never −1"):
        tercet.contrastive_loss(rows, rows, [1, -1, 1, -1])
