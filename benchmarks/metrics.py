"""Retrieval metrics beside pytorch-metric-learning's, with faiss.

    python benchmarks/metrics.py [--alone]

Each contestant runs in a process of its own, so that its memory can be read. That is the whole
process's peak, imports included. The rows have 128 numbers, and there are 20 for each identity.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import figure, header, peak_bytes, row


def make_rows(count):
    random, labels = np.random.default_rng(count), np.arange(count) // 20
    rows = random.standard_normal((count // 20, 128), np.float32)[labels]
    rows += 1.5 * random.standard_normal((count, 128), np.float32)
    order = random.permutation(count)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True))[order], labels[order]


def with_tercet(rows, labels):
    import tercet

    result = tercet.evaluate_embeddings(rows, labels)
    return result.map_at_r, result.map


def with_peer(rows, labels, full):
    import torch
    from pytorch_metric_learning.evaluation import AccuracyCalculator, FaissKNN

    names = ("mean_average_precision_at_r", "mean_average_precision")[: 1 + full]
    calculator = AccuracyCalculator(
        names, k=None if full else "max_bin_count", device=torch.device("cpu"), knn_func=FaissKNN()
    )
    scores = calculator.get_accuracy(rows, labels)
    return [scores[name] for name in names]


def measure(contestant, count, *arguments):
    contestant(*make_rows(600), *arguments)
    rows, labels = make_rows(count)
    times = []
    while sum(times) < 3:
        start = time.perf_counter()
        scores = contestant(rows, labels, *arguments)
        times.append(time.perf_counter() - start)
    return np.median(times), peak_bytes() / 1e6, scores


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="skip the peer's full mAP, of 8 GB")
    cases = [(13_180, True), (13_180, False), (60_000, False)][parser.parse_args().alone :]
    header("rows", "tercet, every metric, s", "MB", "the peer's metric", "s", "MB", "lead")
    for count, full in cases:
        ours, theirs = apart(with_tercet, count), apart(with_peer, count, full)
        assert np.allclose(ours[2][: 1 + full], theirs[2], atol=1e-4)
        metric = "full mAP" if full else "MAP@R alone"
        row(
            f"{count:,}",
            *map(figure, ours[:2]),
            metric,
            *map(figure, theirs[:2]),
            f"{figure(theirs[0] / ours[0])}×",
        )


if __name__ == "__main__":
    main()
