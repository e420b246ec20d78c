"""Each line of docs/losses.md that says which tercet call equals another library's."""

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from sentence_transformers.sentence_transformer import losses as sentence

import tercet

PLAIN = {"squared": False}
UNIT = {"squared": False, "normalize": True}
SQUARED = distances.LpDistance(power=2, normalize_embeddings=False)


def assert_same(ours, theirs):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(48, 6, generator=generator, dtype=torch.float64).requires_grad_()
    labels = torch.arange(48) % 9
    found = [
        (loss := each(rows, labels), *torch.autograd.grad(loss, rows)) for each in (ours, theirs)
    ]
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-5, check_dtype=False)


def mined(loss, miner):
    return lambda rows, labels: loss(rows, labels, miner(rows, labels))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tercet.TripletLoss(**UNIT), losses.TripletMarginLoss()),
        (tercet.TripletLoss(), losses.TripletMarginLoss(0.2, distance=SQUARED)),
        (
            tercet.TripletLoss(0.2, reduction="mean", **UNIT),
            losses.TripletMarginLoss(0.2, reducer=reducers.MeanReducer()),
        ),
        (
            tercet.TripletLoss(0.2, "hard", **UNIT),
            mined(losses.TripletMarginLoss(0.2), miners.BatchHardMiner()),
        ),
        (
            tercet.TripletLoss(0.2, "semihard", **UNIT),
            mined(losses.TripletMarginLoss(0.2), miners.TripletMarginMiner(0.2, "semihard")),
        ),
        (
            lambda rows, labels: (
                tercet.batch_triplet_loss(rows, labels, 2 * 0.1, normalize=True) / 2
            ),
            losses.TripletMarginLoss(0.1, distance=distances.CosineSimilarity()),
        ),
        (
            lambda z, y: tercet.TripletLoss(**UNIT)(
                z[:9], y[:9], references=z[9:], reference_labels=y[9:]
            ),
            lambda z, y: losses.TripletMarginLoss()(z[:9], y[:9], ref_emb=z[9:], ref_labels=y[9:]),
        ),
    ],
)
def test_pytorch_metric_learning(ours, theirs):
    assert_same(ours, theirs)


MINERS = [
    miners.BatchHardMiner(),
    miners.TripletMarginMiner(0.3, "all"),
    miners.MultiSimilarityMiner(),
    miners.PairMarginMiner(),
    miners.BatchEasyHardMiner(),
]


@pytest.mark.parametrize("miner", MINERS, ids=lambda miner: type(miner).__name__)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tercet.TripletLoss(0.2, **UNIT), losses.TripletMarginLoss(0.2)),
        (
            tercet.TripletLoss("soft", "hard", "mean"),
            losses.TripletMarginLoss(
                0, smooth_loss=True, distance=SQUARED, reducer=reducers.MeanReducer()
            ),
        ),
        (
            tercet.ContrastiveLoss(1, reduction="sum", **UNIT),
            losses.ContrastiveLoss(reducer=reducers.SumReducer()),
        ),
    ],
)
def test_its_miners_give_its_values(ours, theirs, miner):
    assert_same(mined(ours, miner), mined(theirs, miner))


class Wrapped(losses.BaseMetricLossFunction):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def forward(self, *arguments):
        return self.loss(*arguments)


def test_its_multiple_losses_and_its_references():
    ours, theirs = tercet.TripletLoss(**UNIT), losses.TripletMarginLoss()
    both = ({"whole": each, "mined": each} for each in (Wrapped(ours), theirs))
    assert_same(*(losses.MultipleLosses(each, {"mined": MINERS[2]}) for each in both))

    def against_references(loss):
        return lambda z, y: loss(z[:9], None, MINERS[3](z[:9], y[:9], None, z[9:], y[9:]), z[9:])

    assert_same(against_references(ours), against_references(theirs))


def test_its_cross_batch_memory_gives_the_same_losses():
    """Its memory includes the batch."""
    ours = tercet.TripletLoss(memory=24, **UNIT)
    theirs = losses.CrossBatchMemory(losses.TripletMarginLoss(), 6, memory_size=24 + 12)
    labels = torch.arange(12) % 4
    for rows in torch.randn(5, 12, 6, generator=torch.Generator().manual_seed(0)):
        torch.testing.assert_close(ours(rows, labels), theirs(rows, labels))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tercet.TripletLoss(5, **PLAIN), sentence.BatchAllTripletLoss),
        (tercet.TripletLoss(5, "hard", "mean", **PLAIN), sentence.BatchHardTripletLoss),
        (
            tercet.TripletLoss("soft", "hard", "mean", **PLAIN),
            sentence.BatchHardSoftMarginTripletLoss,
        ),
        (
            tercet.TripletLoss(5, "nearest-farther", "mean", **PLAIN),
            sentence.BatchSemiHardTripletLoss,
        ),
    ],
)
def test_sentence_transformers(ours, theirs):
    assert_same(
        ours, lambda rows, labels: theirs(None).compute_loss_from_embeddings([rows], labels)
    )


def test_explicit_triplets():
    assert_same(
        lambda rows, _: tercet.triplet_loss(*rows.chunk(3), margin=1, **PLAIN),
        lambda rows, _: torch.nn.TripletMarginLoss()(*rows.chunk(3)),
    )
    assert_same(
        lambda rows, _: tercet.triplet_loss(*rows.chunk(3), margin=5, **PLAIN),
        lambda rows, _: sentence.TripletLoss(None).compute_loss_from_embeddings(
            rows.chunk(3), None
        ),
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tercet.TripletLoss(1, "nearest-farther", "mean", **PLAIN), 0.9566149),
        (tercet.TripletLoss(1, "nearest-farther", "mean"), 0.8100888),
        (tercet.TripletLoss(1, "hard", "mean", **PLAIN), 2.9777527),
        (tercet.TripletLoss("soft", "hard", "mean", **PLAIN), 2.1190398),
    ],
)
def test_tensorflow_addons(ours, theirs):
    """Its version 0.23.0 gave these values.

    It needs NumPy 1, so it is not installed here.
    """
    rows = torch.arange(48 * 6, dtype=torch.float64).square().sin().view(48, 6)
    assert ours(rows, torch.arange(48) % 9).item() == pytest.approx(theirs, abs=2e-6)
