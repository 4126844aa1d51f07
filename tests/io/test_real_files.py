import csv
import json

import numpy as np
import pytest
from PIL import Image

from depthcontrast_hub.io import read_point_cloud


def test_files_of_other_libraries_give_their_known_counts_and_bounds(test_data):
    folder = test_data / "data" / "formats"
    rows = list(csv.DictReader((folder / "EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        cloud = read_point_cloud(folder / row["file"])
        assert (len(cloud), cloud.valid.sum()) == (int(row["points"]), int(row["finite_points"])), row["file"]
        bounds = np.nanmin(cloud.xyz, axis=0), np.nanmax(cloud.xyz, axis=0)
        expected = json.loads(row["min_xyz"]), json.loads(row["max_xyz"])
        np.testing.assert_allclose(bounds, expected, rtol=0, atol=1e-4, err_msg=row["file"])


def test_what_real_files_say_about_themselves(test_data):
    folder = test_data / "data" / "formats"
    office = read_point_cloud(folder / "pcl_office1.pcd")
    assert (office.up, office.image_shape) == ("-y", (480, 640))
    assert read_point_cloud(folder / "laspy_autzen_trim.laz").unit == "ft"
    text, binary = (read_point_cloud(folder / f"pypcd4_{kind}.pcd") for kind in ("ascii", "binary"))
    np.testing.assert_array_equal(text.rgb, binary.rgb)


def test_depth_frames_of_five_sensors(test_data):
    folder = test_data / "data" / "depth_frames"
    for frame in json.loads((folder / "frames.json").read_text()):
        rotated = frame["encoding"] != "plain"
        cloud = read_point_cloud(
            folder / frame["depth"],
            intrinsics=frame["fx_fy_cx_cy"],
            depth_scale=frame["units_per_metre"],
            depth_encoding="sunrgbd" if rotated else None,
            colour=folder / frame["colour"],
        )
        stored = np.asarray(Image.open(folder / frame["depth"])).reshape(-1)
        assert (cloud.valid == ((stored > 0) & (stored < 65535))).all()
        assert 1.5 < np.nanmedian(cloud.xyz[:, 2]) < 4, frame["depth"]
        assert cloud.rgb.std() > 0.1


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("lidar_files/kitti_08_000000.bin", 4),
        ("lidar_files/nuscenes_lidar_top.pcd.bin", 5),
        ("sunrgbd_000017_xyzrgb.bin", 6),
    ],
)
def test_real_bins_whatever_their_name_and_length(test_data, read_bytes, name, width):
    table = np.fromfile(test_data / "data" / name, "<f4").reshape(-1, width)
    for part in (table, table[:600], table[-6000:]):
        cloud = read_bytes("a.bin", part.tobytes())
        np.testing.assert_array_equal(cloud.xyz, part[:, :3])
        channel = cloud.rgb if width == 6 else cloud.intensity[:, None]
        np.testing.assert_allclose(channel, part[:, 3 : 3 + channel.shape[1]] / (255 if width == 5 else 1))
