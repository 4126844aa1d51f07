import pytest

from depthcontrast_hub.io import read_point_cloud


@pytest.fixture
def read_bytes(tmp_path):
    """Reads text or bytes as a file of this name."""

    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_point_cloud(path, **options)

    return read
