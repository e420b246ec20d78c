"""What can be checked of the GPU path without a GPU. Its values are tested with the losses."""

import os
import subprocess
import sys

import pytest
import torch

from tercet.counting import rules, tiled
from tercet.counting.rules import Rule

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from tercet.counting import gpu, rules

kinds = dict.fromkeys(["products", "norms", "column_norms", "weights"], "*fp32")
kinds |= dict.fromkeys(["starts", "stops", "ids", "column_ids", "seeds"], "*i64")
kinds |= {"totals": "*fp64", "width": "i32", "margin": "fp32"}
for mining in range(6):
    odd = mining % 2 == 1
    constants = gpu.constants(rules.Rule(mining, 0.2, mining == rules.HARD, odd, not odd, True))
    signature = {name: kinds.get(name, "constexpr") for name in gpu.weigh_row.arg_names}
    source = triton.compiler.ASTSource(gpu.weigh_row, signature, constants)
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))
"""


def test_every_rule_compiles_for_an_h100():
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    sizes = subprocess.check_output(
        [sys.executable, "-c", COMPILE], env=environment, text=True
    ).split()
    assert len(sizes) == 6
    assert all(int(size) > 1000 for size in sizes)


@pytest.mark.parametrize("mining", range(6))
def test_a_step_never_reads_a_value_on_the_host(mining):
    """A tensor on the meta device has no values, so any wait for one would raise."""
    rows, labels = (
        torch.empty(50, 8, device="meta"),
        torch.empty(50, dtype=torch.long, device="meta"),
    )
    batch = tiled.Batch(rows, labels, None, rows, labels, None)
    totals, gradient, _ = tiled.sweep(
        batch, Rule(mining, 0.2, False, False, True, True), tiled.weigh, 1000
    )
    assert (totals.shape, gradient.shape) == ((rules.TOTALS,), rows.shape)
