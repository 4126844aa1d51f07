import numpy as np

from depthcontrast_hub import DepthContrastEncoder, load_features, read_point_cloud, save_features
from depthcontrast_hub.io import write_ply


def test_writers_and_readers_agree_on_what_a_tilde_means(tmp_path, monkeypatch):
    xyz = np.random.default_rng(0).random((50, 3))
    result = DepthContrastEncoder.from_pretrained("lidar_unet_sim").extract_features(xyz)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_ply("~/scan.ply", xyz)
    save_features("~/scan.npz", result)
    assert np.array_equal(read_point_cloud("~/scan.ply").xyz, xyz)
    assert np.array_equal(load_features("~/scan.npz")["features"], result.features)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
