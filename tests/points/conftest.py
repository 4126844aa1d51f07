import os

import pytest
import torch

from depthcontrast_hub.ops import dispatch


@pytest.fixture(params=["numba", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test on the CPU kernels, on the Triton kernels in the interpreter, and on a GPU."""
    if request.param == "interpreter":
        pytest.importorskip("triton")
        if os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("the Triton kernels run on the GPU instead")
        monkeypatch.setattr(dispatch, "uses_triton", lambda tensor: True)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _seeded_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
