"""One network, trained five times. Only the choice of triplets differs."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
from lab import options, panels, save
from PIL import Image
from torch import nn

import tercet

IDENTITIES, STEPS, LOOKS = (80, 20, 2) if options.small else (500, 600, 10)
LOSSES = {
    name: tercet.TripletLoss(0.2, name, "mean", normalize=True)
    for name in ("random", "all", "semihard", "hard")
}
LOSSES["contrastive"] = tercet.ContrastiveLoss(0.5, normalize=True)

with tempfile.TemporaryDirectory() as scratch:
    tercet.draw_symbols(scratch, range(IDENTITIES), 10)
    drawings = [Image.open(path).reduce(2) for path in sorted(Path(scratch).glob("*/*"))]
images, labels = (
    1 - torch.tensor(np.array(drawings))[:, None] / 255,
    torch.arange(len(drawings)) // 10,
)
cut = len(images) * 4 // 5  # the last fifth of the identities are never trained on

learning, active = panels(2)
for name, loss_of in LOSSES.items():
    torch.manual_seed(0)
    widths = itertools.pairwise((1, 16, 32, 64))
    layers = [
        each for i, o in widths for each in (nn.Conv2d(i, o, 3, 2, 1), nn.BatchNorm2d(o), nn.ReLU())
    ]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 64), nn.BatchNorm1d(64))
    optimizer, course = torch.optim.Adam(network.parameters(), 2e-3), []
    batches = itertools.chain.from_iterable(itertools.repeat(tercet.PKSampler(labels[:cut])))
    for step, batch in zip(range(1, STEPS + 1), batches, strict=False):
        optimizer.zero_grad()
        loss_of(rows := network.train()(images[batch]), labels[batch]).backward()
        optimizer.step()
        if step % (STEPS // LOOKS) == 0:
            scores = tercet.evaluate_embeddings(network.eval()(images[cut:]), labels[cut:])
            _, stats = LOSSES["all"](rows, labels[batch], return_stats=True)
            course.append((step, 100 * scores.map, 100 * float(stats.active / stats.selected)))
    steps, maps, shares = zip(*course, strict=True)
    print(
        f"{name:>12}: mAP {maps[-1]:.1f}% on new identities, {shares[-1]:.1f}% of triplets active"
    )
    learning.plot(steps, maps, label=name)
    active.semilogy(steps, shares)
learning.set(title="On new identities", xlabel="step", ylabel="mAP, %")
active.set(title="Triplets that still teach", xlabel="step", ylabel="% of a batch's triplets")
learning.legend(frameon=False)
save()
