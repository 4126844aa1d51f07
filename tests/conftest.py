import importlib.util
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# huggingface_hub binds these at import, so no fixture can override them.
os.environ.update(HF_HUB_ETAG_TIMEOUT="10", HF_HUB_DOWNLOAD_TIMEOUT="10")

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("internet") and os.environ.get("DEPTHCONTRAST_TEST_INTERNET") != "1":
        pytest.skip("set DEPTHCONTRAST_TEST_INTERNET=1 to download the published files")


@pytest.fixture(scope="session")
def test_data():
    """The folder that holds `data/` (real scans) and `reference/` (outputs of the original networks)."""
    folder = os.environ.get("DEPTHCONTRAST_TEST_DATA")
    if not folder:
        pytest.skip("set DEPTHCONTRAST_TEST_DATA to a folder of real scans and reference outputs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def peer_python():
    """An older interpreter that has spconv and mmdet3d, which do not install on this one."""
    python = os.environ.get("DEPTHCONTRAST_PEER_PYTHON")
    if not python:
        pytest.skip("set DEPTHCONTRAST_PEER_PYTHON to a Python 3.11 to 3.13 that has spconv and mmdet3d")
    return python


@pytest.fixture(scope="session")
def seeded(test_data):
    """The module that rebuilds the reference weights: `state_dict(arch)` and `checkpoint(*archs)`."""
    spec = importlib.util.spec_from_file_location("seeded", test_data / "reference" / "seeded.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
