import random

import numpy as np
import pytest
import trimesh
from support.scan_files import axes, depth_image, pcd_bytes, ply_bytes, room_points, sweep_points

from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import depth_to_cloud, read_point_cloud, write_ply

PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]
EVERY_ENCODING = pytest.mark.parametrize(
    ("name", "encode", "encoding"),
    [("a.PLY", ply_bytes, each) for each in PLY_ENCODINGS]
    + [("a.pcd", pcd_bytes, each) for each in PCD_ENCODINGS],
)
XYZ, RGB = room_points()


@EVERY_ENCODING
def test_extra_and_reordered_fields_are_read_by_name_in_any_case(read_bytes, name, encode, encoding):
    x, y, z = XYZ.T
    red, green, blue = RGB.T
    columns = {"nx": y, "Blue": blue, "Z": z, "_": x, "RED": red, "x": x, "Intensity": red.astype("u2") * 257}
    state = random.getstate()
    cloud = read_bytes(name, encode(columns | {"Y": y, "green": green}, encoding))
    assert random.getstate() == state
    assert cloud.xyz.dtype == np.float32 and cloud.xyz.flags.writeable
    np.testing.assert_array_equal(cloud.xyz, XYZ)
    np.testing.assert_allclose(cloud.rgb, RGB / 255, atol=1e-6)
    np.testing.assert_allclose(cloud.intensity, red / 255, atol=1e-6)


@EVERY_ENCODING
def test_survey_coordinates_keep_their_digits_and_invalid_points_their_place(
    read_bytes, name, encode, encoding
):
    xyz = XYZ.astype(np.float64) + np.array([500_000, 5_000_000, 100])
    xyz[3, 1], xyz[7, 0] = np.nan, np.inf
    cloud = read_bytes(name, encode(axes(xyz), encoding))
    xyz[[3, 7]] = np.nan
    np.testing.assert_array_equal(cloud.xyz, xyz)


@EVERY_ENCODING
@pytest.mark.parametrize("claim", [b"199", b"201", b"4000000000000"])
def test_a_wrong_count_is_refused(read_bytes, name, encode, encoding, claim):
    data = (
        encode(axes(XYZ), encoding)
        .replace(b"vertex 200", b"vertex " + claim)
        .replace(b"S 200", b"S " + claim)
    )
    with pytest.raises(ReadError, match=r"truncated|header is wrong"):
        read_bytes(name, data)


@EVERY_ENCODING
def test_a_missing_axis_is_named(read_bytes, name, encode, encoding):
    with pytest.raises(ReadError, match="no z among its columns"):
        read_bytes(name, encode({"x": XYZ[:, 0], "y": XYZ[:, 1], "w": XYZ[:, 2]}, encoding))


def test_text_declared_as_float_keeps_digits_that_float32_would_lose(read_bytes):
    data = ply_bytes(axes(np.array([[500000.123, 5000000.456, 1.0]])), "ascii").replace(b"double", b"float")
    assert read_bytes("a.ply", data.replace(b"\n", b"\r\n")).xyz[0, 1] == 5000000.456


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize(
    ("polygons", "triangles"),
    [
        ([(0, 1, 2), (2, 3, 4)], [(0, 1, 2), (2, 3, 4)]),
        ([(0, 1, 2, 3), (4, 5, 6)], [(0, 1, 2), (0, 2, 3), (4, 5, 6)]),
        ([(4, 5, 6), (0, 1, 2, 3)], [(4, 5, 6), (0, 1, 2), (0, 2, 3)]),
    ],
)
def test_polygons_become_triangles(read_bytes, encoding, polygons, triangles):
    data = ply_bytes(axes(XYZ), encoding, polygons)
    np.testing.assert_array_equal(read_bytes("a.ply", data).faces, triangles)
    with pytest.raises(ReadError, match="truncated"):
        read_bytes("a.ply", data[:-4])


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
@pytest.mark.parametrize("dtype", ["u4", "f4"])
def test_packed_colour(read_bytes, encoding, dtype):
    packed = (RGB.astype("u4") << np.array([16, 8, 0], "u4")).sum(axis=1, dtype="u4")
    cloud = read_bytes("a.pcd", pcd_bytes(axes(XYZ) | {"rgb": packed.view(dtype)}, encoding))
    np.testing.assert_allclose(cloud.rgb, RGB / 255, atol=1e-6)


def test_packed_colour_declared_as_float_but_printed_as_an_integer(read_bytes):
    data = pcd_bytes(axes(XYZ[:1]) | {"rgb": np.array([0xFFFF0033], "u4")}, "ascii").replace(b"F U", b"F F")
    np.testing.assert_allclose(read_bytes("a.pcd", data).rgb, [[1, 0, 0.2]])


def test_a_field_of_several_values_is_skipped(read_bytes):
    text = "FIELDS fpfh x y z\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 2 1 1 1\nWIDTH 1\nDATA ascii\n9 9\t1 2 3 \n"
    assert read_bytes("a.pcd", text).xyz.tolist() == [[1, 2, 3]]


def test_an_organised_camera_view_is_upside_down_and_its_zeros_are_invalid(read_bytes):
    xyz = depth_to_cloud(depth_image(), (60, 60, 32, 24), depth_scale=1000).xyz
    xyz[:5] = 0
    data = pcd_bytes(axes(xyz), height=48)
    cloud = read_bytes("a.pcd", data)
    assert (cloud.up, cloud.image_shape, (~cloud.valid).sum()) == ("-y", (48, 64), 5)
    assert read_bytes("a.pcd", data, up="z").up == "z"


def test_organised_sweeps_and_terrain_stay_upright(read_bytes):
    rows, columns = np.mgrid[-20:20, -25:25].reshape(2, -1)
    terrain = np.stack([columns, rows, 100 + np.sin(rows) + np.cos(columns)], axis=1)
    for xyz in (sweep_points(2000)[:, :3], terrain):
        cloud = read_bytes("a.pcd", pcd_bytes(axes(xyz), height=40))
        assert (cloud.up, cloud.image_shape) == ("z", (40, 50))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_written_ply_is_read_back_here_and_by_trimesh(tmp_path, dtype):
    write_ply(tmp_path / "new" / "a.ply", XYZ.astype(dtype), RGB / 255)
    ours, theirs = read_point_cloud(tmp_path / "new" / "a.ply"), trimesh.load(tmp_path / "new" / "a.ply")
    assert ours.xyz.dtype == dtype
    for xyz, rgb in ((ours.xyz, np.rint(ours.rgb * 255)), (theirs.vertices, theirs.colors[:, :3])):
        np.testing.assert_array_equal(xyz, XYZ)
        np.testing.assert_array_equal(rgb, RGB)
