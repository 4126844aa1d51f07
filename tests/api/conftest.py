from functools import cache

import pytest
from support.encoders import calibrated


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """Maps an architecture to the path of a model folder with calibrated random weights."""
    return cache(lambda name: str(calibrated(name).save_pretrained(tmp_path_factory.mktemp(name))))
