"""A head start for a pretrained backbone, in closed form.

Few identities cannot teach which features tell people apart, but they do show which ones vary
within an identity: pose, light, framing. Shrinking those directions carries over to new identities.
"""

import torch
from torch import Tensor, nn

from tercet.model.networks import Adapter

# This share of the mean variance is added in every direction, as the estimate is rough.
SHRINKAGE = 1.0
# The backbone's own features start this small beside the stripes, which tell more apart.
OWN = 0.3


@torch.no_grad()
def whiten(adapter: Adapter, neck: nn.BatchNorm1d, features: Tensor, labels: Tensor) -> None:
    """Set the projection to whiten the features within identities, and keep what varies most."""
    features = features.float().cpu()
    scale = torch.cat(
        [
            part.var(0).sum().rsqrt().expand(part.shape[1])
            for part in features.split(adapter.widths, 1)
        ]
    )
    scale[: adapter.widths[0]] *= OWN
    rows = (features - features.mean(0)) * scale
    _, codes, counts = labels.unique(return_inverse=True, return_counts=True)
    means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, codes, rows) / counts[:, None]
    within = (rows - means[codes]).T.cov()
    if not within.trace() > 0:
        return
    within.diagonal().add_(SHRINKAGE * within.diagonal().mean())
    whitener = torch.linalg.cholesky(within).inverse()
    _, directions = torch.linalg.eigh((rows @ whitener.T).T.cov())
    weight = directions[:, -neck.num_features :].T @ whitener * scale

    # The neck gives each output unit variance, so their sizes have to be put back after it.
    sizes = (features @ weight.T).std(0)
    weight = nn.functional.normalize(weight)
    outputs = features @ weight.T
    adapter.projection.weight.copy_(weight)
    neck.load_state_dict(
        {
            "weight": sizes / sizes.square().mean().sqrt(),
            "running_mean": outputs.mean(0),
            "running_var": outputs.var(0),
        },
        strict=False,
    )
