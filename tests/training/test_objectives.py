from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_metric_learning import losses
from torch.nn import functional

import tercet
from tercet.processes import ALONE
from tercet.training import objectives
from tercet.training.objectives import Objective, ProxyLoss
from tercet.training.recipes import Recipe

RECIPE = Recipe("test", margin=0.3)


def test_the_objective_adds_a_softmax_with_a_margin_to_the_triplet_loss():
    torch.manual_seed(0)
    embeddings = functional.normalize(torch.randn(12, 5)).requires_grad_()
    labels, triplet = torch.arange(12) % 3, tercet.TripletLoss()
    means = functional.normalize(embeddings.view(4, 3, 5).sum(0)).detach()
    distances = torch.cdist(embeddings, means).square() + 0.3 * torch.eye(3)[labels]
    softmax = functional.cross_entropy(-objectives.SCALE * distances / 2, labels)
    expected = triplet(embeddings, labels) + 2 * softmax
    objective = Objective(triplet, ProxyLoss(3, 5, RECIPE, ALONE), replace(RECIPE, centres=2))
    found = objective(embeddings, labels)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(e, embeddings) for e in (found, expected)))


def test_more_classes_than_slots_never_borrow_each_others_proxies(monkeypatch):
    monkeypatch.setattr(objectives, "MOST_PROXIES", 4)
    loss = ProxyLoss(1000, 3, RECIPE, ALONE)
    embeddings = torch.eye(3, requires_grad=True)
    loss(embeddings, torch.tensor([1, 5, 2])).backward()
    assert embeddings.grad.any(1).tolist() == [True, False, True]
    loss.update(torch.eye(3)[1:2], torch.tensor([5]))
    assert loss.proxies[1].tolist() == [0, 1, 0]
    assert (loss.nearest(np.array([1]), 2) == -1).all()


def test_the_logged_loss_includes_the_proxy_loss(train, symbols):
    def first_loss(centres):
        train(symbols, centres=centres, samples=160, size=16, callback=(steps := []).append)
        return steps[0].loss

    none, once, twice = map(first_loss, (0, 1, 2))
    assert twice - once == pytest.approx(once - none, rel=1e-4)
    assert once > none + 0.5


def test_another_librarys_loss_trains_its_parameters_and_resumes(train, symbols):
    made, run = [], {"samples": 4000, "size": 16, "device": "cpu"}

    def arcface(identities, dimension):
        made.append(loss := losses.ArcFaceLoss(identities, dimension, scale=16))
        made.append(loss.weight.detach().clone())
        return loss

    def stop(step):
        if step.step == 9:
            raise KeyboardInterrupt

    result, expected = train(symbols, objective=arcface, **run)
    assert result.gain["map"].value > 0.02
    assert made[0].weight.shape == (8 * result.split["train"]["identities"], 128)
    assert not torch.allclose(made[0].weight, made[1], atol=1e-3)
    assert (expected["protocol"]["objective"], result.config.centres) == ("ArcFaceLoss", 0)
    train(symbols, objective=arcface, callback=stop, **run)
    with pytest.raises(tercet.TercetError, match="objective was ArcFaceLoss"):
        train(symbols, resume=True, **run)
    assert (
        train(symbols, objective=arcface, resume=True, **run)[1]["weights"] == expected["weights"]
    )


def test_the_built_in_loss_is_an_objective_like_any_other(train, symbols):
    own = tercet.TripletLoss(0.2, "nearest-farther")
    runs = (train(symbols, size=16, **each)[1] for each in ({"centres": 0}, {"objective": own}))
    assert len({config["weights"] for config in runs}) == 1


def test_an_objective_of_the_wrong_size_is_told_the_right_one(train, symbols):
    with pytest.raises(tercet.TercetError, match=r"\(N, 128\) and labels from 0 to 319"):
        train(symbols, objective=losses.ArcFaceLoss(40, 64))
