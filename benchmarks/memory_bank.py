"""A full memory bank beside pytorch-metric-learning's CrossBatchMemory, forward and backward.

    python benchmarks/memory_bank.py [--banks 4096 16384 65536] [--anchors 256] [--device cuda]

Both get the same batches, and must give the same loss. An identity has 4 embeddings in a batch, and
4 in the bank.
"""

import argparse
import itertools

import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from timing import figure, header, race, row

import tercet

MARGIN, IMAGES, DIMENSION = 0.2, 4, 128


def batches(anchors, bank, device):
    """Endless batches. An identity comes back just before it leaves the bank."""
    generator = torch.Generator().manual_seed(0)
    # One more than the bank holds, so that no embedding meets its own copy.
    pool = torch.randn(bank // anchors + 1, anchors, DIMENSION, generator=generator)
    pool = torch.nn.functional.normalize(pool, dim=-1).to(device)
    labels = (torch.arange(bank, device=device) // IMAGES).view(-1, anchors)
    return zip(itertools.cycle(pool), itertools.cycle(labels))


def cross_batch_memory(rule, size):
    distance = distances.LpDistance(power=2, normalize_embeddings=False)
    if rule == "contrastive":
        loss = losses.ContrastiveLoss(0, MARGIN, distance=distance, reducer=reducers.SumReducer())
    else:
        loss = losses.TripletMarginLoss(MARGIN, distance=distance)
    miner = miners.BatchHardMiner(distance=distance) if rule == "hard" else None
    return losses.CrossBatchMemory(loss, DIMENSION, size, miner)


def compare(rule, bank, options):
    anchors = options.anchors
    ours = (
        tercet.ContrastiveLoss(MARGIN, reduction="sum", memory=bank)
        if rule == "contrastive"
        else tercet.TripletLoss(MARGIN, rule, memory=bank)
    )
    peer = cross_batch_memory(rule, bank + anchors).to(options.device)  # it counts the batch in
    streams = {each: batches(anchors, bank, options.device) for each in (ours, peer)}
    filled = zip(*itertools.islice(streams[peer], bank // anchors), strict=True)
    peer.embedding_memory[:bank], peer.label_memory[:bank] = map(torch.cat, filled)
    peer.queue_idx = bank
    earlier = zip(*itertools.islice(streams[ours], bank // anchors), strict=True)
    held = zip(
        ("embeddings", "labels", "ids"), [*map(torch.cat, earlier), torch.arange(bank)], strict=True
    )
    ours.load_state_dict({f"memory.{name}": each for name, each in held})

    def step(loss_of):
        embeddings, labels = next(streams[loss_of])
        loss = loss_of(embeddings.detach().requires_grad_(), labels)
        loss.backward()
        return loss.item()

    found, expected = step(ours), step(peer)
    assert abs(found - expected) <= 1e-3 * expected, (found, expected)
    own, peers = race(
        {"tercet": lambda: step(ours), "peer": lambda: step(peer)}, options.seconds
    ).values()
    row(f"`{rule}`", f"{bank:,}", figure(own * 1e3), figure(peers * 1e3), f"{figure(peers / own)}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--banks", type=int, nargs="+", default=[4096, 16384, 65536])
    parser.add_argument("--anchors", type=int, default=256)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each contestant and case")
    options = parser.parse_args()
    if options.anchors % IMAGES or any(bank % options.anchors for bank in options.banks):
        parser.error(f"--anchors must be a multiple of {IMAGES}, and each bank a multiple of it")
    header("mining", "bank", "tercet, ms", "CrossBatchMemory", "lead")
    for rule, bank in itertools.product(("all", "hard", "contrastive"), options.banks):
        compare(rule, bank, options)


if __name__ == "__main__":
    main()
