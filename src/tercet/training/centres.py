"""Where the identities lie: a running centre for each, kept up from the batches themselves.

A batch holds a few dozen identities. The centres let it reach all the others, at the cost of one
product: to pick look-alikes for the next batch, and as the classes of a softmax loss.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.labels import Codes

# Beyond so many, classes share the slots, and each slot holds the one that was last in a batch.
MOST_CENTRES = 8192
# Of the cosines in the softmax (Wang and others, CosFace, 2018).
SCALE = 16.0


class Centres:
    def __init__(
        self, classes: int, dimension: int, device: torch.device, bfloat16: bool = False
    ) -> None:
        self._precision = torch.bfloat16 if bfloat16 else torch.float32
        self.rows = torch.zeros(min(classes, MOST_CENTRES), dimension, device=device)
        self.owners = torch.full((len(self.rows),), -1)

    @torch.no_grad()
    def update(self, rows: Tensor, classes: Codes) -> None:
        present, inverse = np.unique(classes, return_inverse=True)
        sums = rows.new_zeros(len(present), rows.shape[1])
        sums.index_add_(0, torch.as_tensor(inverse, device=rows.device), rows)
        slots, firsts = np.unique(present % len(self.rows), return_index=True)
        known = torch.as_tensor(self._holds(present[firsts])[:, None], device=rows.device)
        moved = functional.normalize(sums[firsts]) + known * self.rows[slots]
        self.rows[slots] = functional.normalize(moved)
        self.owners.numpy()[slots] = present[firsts]

    def loss(self, rows: Tensor, classes: Codes, margin: float) -> Tensor:
        """Summed over the rows: how far each is from picking its own centre out of all.

        The margin is in squared distance, like a triplet's, so in cosines it is half as much.
        """
        own = torch.as_tensor(np.flatnonzero(self._holds(classes)), device=rows.device)
        slots = torch.as_tensor(classes % len(self.rows), device=rows.device)[own]
        centres = self.rows.to(self._precision)
        # By hand, it takes half the passes over the logits that autograd does.
        with torch.no_grad():
            logits = ((SCALE * rows[own]).to(self._precision) @ centres.T).float()
            mine = torch.arange(len(own), device=rows.device), slots
            logits[mine] -= SCALE * margin / 2
            chances = logits.softmax(1)
            value = -chances[mine].log().sum()
            chances[mine] -= 1
            gradient = SCALE * (chances.to(self._precision) @ centres).float()
        linear = (rows[own] * gradient).sum()
        return value + (linear - linear.detach())

    def near(self, classes: Codes, count: int) -> Codes:
        """The classes nearest to each of these, or −1 where a centre is not known yet."""
        own = self.rows[classes % len(self.rows)]
        nearest = (own @ self.rows.T).topk(min(count + 1, len(self.rows))).indices[:, 1:]
        return np.where(self._holds(classes)[:, None], self.owners[nearest.cpu()].numpy(), -1)

    def _holds(self, classes: Codes) -> Codes:
        return self.owners.numpy()[classes % len(self.rows)] == classes  # type: ignore[no-any-return]
