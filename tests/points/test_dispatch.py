"""Which route a GPU takes. Only the hardware is pretended."""

import pytest
import torch
from support.triton_compile import AbsentGpu

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.ops import dispatch

triton = pytest.importorskip("triton")

GPU = torch.device("cuda", 0)
triton_runs_on = dispatch._triton_runs_on.__wrapped__


@pytest.fixture
def hopper(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton may have built its module already")
def test_without_a_c_compiler_a_gpu_takes_the_plain_route(hopper, monkeypatch, tmp_path):
    from triton.backends.nvidia import driver

    monkeypatch.setattr(driver.CudaDriver, "is_active", staticmethod(lambda: True))
    monkeypatch.setattr(driver, "library_dirs", list)
    for name in ("_active", "_default"):
        monkeypatch.setattr(triton.runtime.driver, name, None)
    monkeypatch.delenv("CC", raising=False)
    for name in ("PATH", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.warns(UserWarning, match="slower route.*Failed to find C compiler"):
        assert not triton_runs_on(GPU)


def test_triton_serves_only_nvidia_from_ampere_on(hopper, monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", AbsentGpu())
    assert triton_runs_on(GPU)
    with monkeypatch.context() as rocm:
        rocm.setattr(torch.version, "hip", "7.0")
        assert not triton_runs_on(GPU)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert not triton_runs_on(GPU)


@pytest.mark.parametrize(
    ("architecture", "fused", "scans"),
    [("pointnet2_1x", True, 32), ("pointnet2_1x", False, 1), ("sparse_unet_small", False, 32)],
)
def test_points_are_batched_only_for_the_fused_kernels(monkeypatch, architecture, fused, scans):
    monkeypatch.setattr(dispatch, "uses_triton", lambda tensor: fused)
    runner = DepthContrastEncoder.from_architecture(architecture).to("meta").runner()
    assert len(next(runner.batches([20_000] * 100, int))) == scans
