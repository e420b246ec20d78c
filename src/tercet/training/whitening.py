"""A head start for a pretrained backbone, in closed form.

Few identities cannot teach which features tell people apart, but they do show which ones vary
within an identity: pose, light, framing. Shrinking those directions carries over to new identities.
"""

import torch
from torch import Tensor, nn

# This share of the mean variance is added in every direction, as the estimate is rough.
SHRINKAGE = 1.0


def whitening(features: Tensor, scale: Tensor, labels: Tensor, dimension: int) -> Tensor:
    """The map that whitens the scaled features within identities, and keeps what varies most."""
    rows, basis = (features - features.mean(0)) * scale, None
    if len(rows) < rows.shape[1]:  # only the rows' own span matters, and it is smaller
        basis = torch.linalg.qr(rows.T)[0]
        rows = rows @ basis
    _, codes, counts = labels.unique(return_inverse=True, return_counts=True)
    means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, codes, rows) / counts[:, None]
    within = torch.atleast_2d((rows - means[codes]).T.cov())
    within.diagonal().add_(SHRINKAGE * within.trace() / scale.count_nonzero() + 1e-9)
    whitener = torch.linalg.cholesky(within).inverse()
    _, directions = torch.linalg.eigh(torch.atleast_2d((rows @ whitener.T).T.cov()))
    weight = directions[:, -dimension:].T @ whitener
    return (weight if basis is None else weight @ basis.T) * scale  # type: ignore[no-any-return]


@torch.no_grad()
def install(weight: Tensor, features: Tensor, projection: nn.Linear, neck: nn.BatchNorm1d) -> None:
    # The neck gives each output unit variance, so their sizes have to be put back after it.
    sizes = (features @ weight.T).std(0) + 1e-12
    projection.weight.copy_(weight := nn.functional.normalize(weight))
    outputs = features @ weight.T
    neck.weight.copy_(sizes / sizes.square().mean().sqrt())
    statistics = {"running_mean": outputs.mean(0), "running_var": outputs.var(0)}
    neck.load_state_dict(statistics, strict=False)
