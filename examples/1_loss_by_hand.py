"""The triplet loss, [d(a,p) − d(a,n) + α]₊, on points that you can check by hand."""

import copy

import matplotlib.pyplot as plt
import torch
from lab import GREEN, RED, YELLOW, panels, save

import tercet

MARGIN = 0.2


def points(*rows):
    return [torch.tensor([row], dtype=torch.float64, requires_grad=True) for row in rows]


print("An active triplet has the gradients 2(n − p), 2(p − a) and 2(a − n). An easy one has none.")
for rows in [((0, 0), (1, 0), (2, 0)), ((0, 0), (2, 0), (0, 1)), ((0, 0), (1, 0), (0, 0.5))]:
    a, p, n = points(*rows)
    loss = tercet.triplet_loss(a, p, n, MARGIN)
    gradients = torch.cat(torch.autograd.grad(loss, (a, p, n)))
    torch.testing.assert_close(gradients, 2 * torch.cat([n - p, p - a, a - n]) * (loss > 0))
    print(f"  a, p, n = {rows}: loss {loss:.2f}, gradients {(gradients + 0).tolist()}")

print("With d(a,p) = 0.5, the loss reaches 0 once the negative leads by the margin:")
for distance in (0.51, 0.7):
    loss = tercet.triplet_loss(*points((0,), (0.5**0.5,), (distance**0.5,)), MARGIN)
    print(f"  d(a,n) = {distance}: loss {loss:.2f}")

same, other = (tercet.contrastive_loss(*points((0, 0), (1, 0)), torch.tensor([y])) for y in (1, 0))
print(f"The contrastive loss at d = 1 is {same:g} for one identity, and {other:g} for two.")

torch.manual_seed(0)
a, p, n = torch.nn.functional.normalize(torch.randn(3, 50, 8), dim=2)
by_cosines = 2 * ((a * n).sum(1) - (a * p).sum(1) + MARGIN / 2).relu().mean()
torch.testing.assert_close(tercet.triplet_loss(a, p, n, MARGIN), by_cosines)
print("For unit vectors d = 2(1 − cos), so a margin α asks for a lead of α/2 in cosine.")

shared = torch.nn.Linear(8, 4, bias=False)
branches = [copy.deepcopy(shared) for _ in range(3)]
tercet.triplet_loss(shared(a), shared(p), shared(n), MARGIN).backward()
tercet.triplet_loss(*(f(x) for f, x in zip(branches, (a, p, n), strict=True)), MARGIN).backward()
torch.testing.assert_close(shared.weight.grad, sum(branch.weight.grad for branch in branches))
print("A shared weight's gradient is the sum of the gradients of three separate copies.")

regions, descent = panels(2)
regions.set(xlim=(-1.4, 1.4), ylim=(-1.15, 1.15), aspect=1, facecolor=f"{GREEN}44")
regions.set(title="Where the negative lies", xticks=[], yticks=[])
for squared, colour in (0.5 + MARGIN, YELLOW), (0.5, RED):
    regions.add_patch(plt.Circle((0, 0), squared**0.5, color="white"))
    regions.add_patch(plt.Circle((0, 0), squared**0.5, color=colour, alpha=0.5))
regions.plot([0, 0.5**0.5], [0, 0], "ko")
words = {
    "a": (0, 0.08),
    "p": (0.62, 0.08),
    "hard": (0, -0.4),
    "semi-hard": (0, 0.73),
    "easy": (1, 0.9),
}
for word, place in words.items():
    regions.text(*place, word, ha="center")

print("Swap d(a,p) and d(a,n), and the loss still falls to 0, but the negative ends up nearer:")
for name, order, style in ("as written", (0, 1, 2), "-"), ("swapped", (0, 2, 1), "--"):
    rows, gaps = points((0, 0), (1, 0), (0, 1)), []
    optimizer = torch.optim.SGD(rows, 0.002)
    for _ in range(12):
        gaps.append(
            ((rows[0] - rows[2]).square().sum() - (rows[0] - rows[1]).square().sum()).item()
        )
        optimizer.zero_grad()
        tercet.triplet_loss(*(rows[i] for i in order), MARGIN).backward()
        optimizer.step()
    print(f"  {name}: d(a,n) − d(a,p) = {gaps[-1]:+.2f}")
    descent.plot(gaps, style, color=GREEN if gaps[-1] > 0 else RED, label=name)
descent.set(title="Swapping the two distances", xlabel="step", ylabel="d(a,n) − d(a,p)")
descent.legend(frameon=False)
save()
