import pytest
import torch


@pytest.fixture(params=["numba", "torch"])
def counted_on(request):
    """A device for each back end. Any name but "cpu" is counted with PyTorch."""
    if request.param == "numba":
        return None
    return "cuda" if torch.cuda.is_available() else "cpu:0"
