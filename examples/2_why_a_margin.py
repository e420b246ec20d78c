"""With α = 0, one vector for everything is a perfect score. With α > 0 it is not."""

import torch
from lab import options, panels, save

import tercet

torch.manual_seed(0)
labels = torch.arange(120) % 4
inputs = torch.randn(4, 6)[labels] + torch.randn(120, 6)  # four classes that overlap a little

for margin, axes in zip((0, 0.2), panels(2), strict=True):
    collapsed = tercet.batch_triplet_loss(torch.zeros(120, 2), labels, margin)
    torch.manual_seed(1)
    network = torch.nn.Linear(6, 2)
    optimizer = torch.optim.SGD(network.parameters(), 0.2)
    for _ in range(300 if options.small else 2000):
        optimizer.zero_grad()
        loss = tercet.batch_triplet_loss(rows := network(inputs), labels, margin, reduction="mean")
        loss.backward()
        optimizer.step()
    spread = 2 * rows.var(0).sum()
    print(
        f"α = {margin}: a collapsed embedding has a loss of {collapsed:.1f}. Training ends at "
        f"{loss:.2g}, with a mean distance of {spread:.2g}."
    )
    assert (spread < 0.01) == (margin == 0)
    axes.scatter(*(rows - rows.mean(0)).detach().T, c=labels, s=14)
    axes.set(title=f"α = {margin}: loss {loss:.3f}", xlim=(-1, 1), ylim=(-1, 1), aspect=1)
save()
