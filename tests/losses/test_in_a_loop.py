"""The loss among the other parts of a real training step."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import tercet
from tercet.counting import cpu, symmetric, threads


def batch(count=32, size=8):
    return torch.randn(count, size, generator=torch.Generator().manual_seed(0)), torch.arange(
        count
    ) // 4


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_compiled_step_has_no_graph_break(device, compiler):
    inputs, labels = (each.to(device) for each in batch())
    network, loss_of = torch.nn.Linear(8, 6, device=device), tercet.TripletLoss(normalize=True)

    def step(inputs, labels):
        rows = network(inputs)
        loss, stats = loss_of(rows, labels, return_stats=True)
        loss = loss + tercet.batch_contrastive_loss(
            rows[:8], labels[:8], references=rows[8:], reference_labels=labels[8:] % 2
        )
        loss = loss + tercet.batch_triplet_loss(rows, labels, reduction="none").mean().sqrt()
        return loss + tercet.triplet_loss(*rows[:9].chunk(3)), stats.hard

    def outcome(step, count):
        loss, hard = step(inputs[:count], labels[:count])
        return loss, hard, torch.autograd.grad(loss, network.weight)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=compiler)
    for count in (32, 20) if compiler == "aot_eager" else (32,):
        torch.testing.assert_close(outcome(compiled, count), outcome(step, count))


def test_a_loop_with_loader_workers_and_autocast_learns():
    torch.manual_seed(0)
    labels = torch.arange(1024) // 8
    inputs = torch.cat([torch.randn(128, 8)[labels], 2 * torch.randn(1024, 24)], 1)
    sampler = tercet.PKSampler(labels, identities=64, images=8)
    loader = DataLoader(
        TensorDataset(inputs, labels), batch_sampler=sampler, num_workers=2, persistent_workers=True
    )
    network = torch.nn.Linear(32, 64)
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.05), []
    for _ in range(10):
        for x, y in loader:
            with torch.autocast("cpu", torch.bfloat16):
                losses.append(
                    tercet.batch_triplet_loss(network(x), y, reduction="mean", normalize=True)
                )
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
    assert losses[-1] < losses[0] / 5


def test_a_new_batch_size_or_rule_compiles_nothing():
    kernels = cpu._examine, cpu._lay_out, cpu._sweep_share, symmetric._play
    for count in (32, 512):
        tercet.batch_triplet_loss(*batch(count))
    compiled = [len(kernel.signatures) for kernel in kernels]
    for count, size, mining in [(1, 1, "hard"), (77, 130, "random"), (640, 64, "semihard")]:
        rows, labels = batch(count, size)
        tercet.batch_triplet_loss(
            rows.requires_grad_(), labels.int(), 1, mining, squared=False, ids=labels
        )
    assert [len(kernel.signatures) for kernel in kernels] == compiled


def test_callers_on_several_threads_and_either_pool_agree(monkeypatch, two_threads):
    rows, labels = batch(512, 64)
    count, expected = torch.get_num_threads(), tercet.batch_triplet_loss(rows, labels)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: tercet.batch_triplet_loss(rows, labels), range(16)))
    monkeypatch.setattr(threads, "_openmp", lambda library: None)
    assert {*map(float, found), float(tercet.batch_triplet_loss(rows, labels))} == {float(expected)}
    assert torch.get_num_threads() == count


def test_kernels_run_where_nothing_can_be_cached_and_load_where_it_can(tmp_path):
    shutil.copytree(
        Path(tercet.__file__).parent,
        tmp_path / "tercet",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (
        tmp_path / "tercet/counting/__pycache__"
    ).touch()  # a file in the folder's place stops even root
    script = (
        "import numpy; from tercet.counting import scans;"
        "print(scans.nearest(numpy.array([3.0, 2.0])), len(scans.nearest.stats.cache_hits), "
        "scans.__file__)"
    )

    def run_with_home(home):
        environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
        environment.pop("NUMBA_CACHE_DIR", None)
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        )

    assert run_with_home(os.devnull).startswith(f"2.0 0 {tmp_path}")
    assert [run_with_home(tmp_path / "home")[:5] for _ in range(2)] == ["2.0 0", "2.0 1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_counts_without_hanging():
    rows, labels = (each.numpy() for each in batch(512, 64))
    expected = tercet.evaluate_embeddings(rows, labels).map
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(tercet.evaluate_embeddings, (rows, labels)).get(60).map == expected
