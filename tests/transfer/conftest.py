import pytest
from support.labelled_scans import untrained, write_corners, write_shapes


@pytest.fixture(scope="session")
def point_model(tmp_path_factory):
    """A model folder with random weights."""
    return untrained("pointnet2_1x").save_pretrained(tmp_path_factory.mktemp("point_model"))


@pytest.fixture
def shapes(tmp_path):
    return write_shapes(tmp_path / "shapes")


@pytest.fixture
def corners(tmp_path):
    return write_corners(tmp_path / "corners")
