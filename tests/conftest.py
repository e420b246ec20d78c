import os

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=["numba", "torch", "triton"])
def device(request, monkeypatch):
    """Send the batch losses to each back end in turn, and give the device that it runs on."""
    from tercet.losses import backends

    if request.param == "triton":
        pytest.importorskip("triton")
    monkeypatch.setattr(backends, "choose", lambda rows: request.param)
    return "cuda" if request.param != "numba" and torch.cuda.is_available() else "cpu"
