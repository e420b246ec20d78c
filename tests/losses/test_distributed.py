import subprocess
import sys
import time

import pytest
import torch
from torch import distributed

import tercet
from tercet.processes import SETTLE_SECONDS

LOSSES = [tercet.TripletLoss(), tercet.TripletLoss(1, "hard", "sum"), tercet.ContrastiveLoss(2)]


def outcome(loss_of, own, wrap=lambda network: network):
    torch.manual_seed(0)
    network, inputs, labels = torch.nn.Linear(6, 4), torch.randn(20, 6), torch.arange(20) % 5
    wrapped = wrap(network)
    loss = loss_of(wrapped(inputs[own]), labels[own], distributed=True)
    loss.backward()
    return loss.detach(), network.weight.grad


def worker(rank, address):
    expected = [outcome(loss_of, slice(None)) for loss_of in LOSSES]
    distributed.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
    for cut in (10, 3):
        own = slice(cut, None) if rank else slice(cut)
        found = [outcome(each, own, torch.nn.parallel.DistributedDataParallel) for each in LOSSES]
        torch.testing.assert_close(found, expected)
    distributed.destroy_process_group()
    time.sleep(SETTLE_SECONDS)


def test_two_processes_give_one_processs_loss_and_gradient(tmp_path):
    workers = [
        subprocess.Popen([sys.executable, __file__, rank, (tmp_path / "meet").as_uri()])
        for rank in "01"
    ]
    assert [each.wait(120) for each in workers] == [0, 0]


def test_labels_that_each_process_would_number_its_own_way_are_refused():
    with pytest.raises(tercet.TercetError, match="must be tensors"):
        tercet.batch_triplet_loss(torch.zeros(2, 2), ["a", "b"], distributed=True)


if __name__ == "__main__":
    worker(int(sys.argv[1]), sys.argv[2])
