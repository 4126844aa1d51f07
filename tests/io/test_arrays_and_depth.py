import numpy as np
import pytest
from support.scan_files import axes, depth_image, image_bytes, room_points, sweep_points

from depthcontrast_hub.errors import InputError, ReadError
from depthcontrast_hub.io import depth_to_cloud, read_point_cloud

XYZ, RGB = room_points()
DEPTH = depth_image()
CAMERA = {"intrinsics": (60, 50, 31.5, 23.5), "depth_scale": 1000}
COLOURED = np.hstack([XYZ, RGB / np.float32(255)])


@pytest.mark.parametrize(
    "array",
    [
        COLOURED,
        COLOURED.T,
        COLOURED[None],
        np.asfortranarray(COLOURED),
        np.rec.fromarrays(COLOURED.T, names="X,Y,Z,r,g,b"),
    ],
    ids=["rows", "channels first", "batch of one", "Fortran order", "records"],
)
def test_npy_layouts(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    cloud = read_point_cloud(tmp_path / "a.npy")
    np.testing.assert_array_equal(np.hstack([cloud.xyz, cloud.rgb]), COLOURED)


@pytest.mark.parametrize(
    "arrays",
    [{"arr_0": COLOURED}, {"Points": XYZ, "colors": RGB, "y": np.ones(3)}, axes(XYZ) | {"rgb": RGB}],
    ids=["only array", "named", "one for each axis"],
)
def test_npz_layouts(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    cloud = read_point_cloud(tmp_path / "a.npz")
    np.testing.assert_allclose(np.hstack([cloud.xyz, cloud.rgb]), COLOURED)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{"xyz": 1}]), "pickled"),
        (XYZ[:, :2], "needs x, y and z"),
        (XYZ.reshape(4, 50, 3), "several scans"),
        (np.hstack([XYZ, XYZ]), "--columns"),
        (XYZ[:0], "no points"),
        (XYZ[:, 0], "neither points"),
    ],
)
def test_arrays_that_are_not_one_scan(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ReadError, match=message):
        read_point_cloud(tmp_path / "a.npy")


@pytest.mark.parametrize("count", [120, 3000])  # Either divides into points of any usual width.
def test_the_width_of_a_bin_is_found_from_its_values(read_bytes, count):
    kitti = sweep_points(count)
    nuscenes = np.column_stack([kitti[:, :3], np.rint(kitti[:, 3] * 255), np.arange(count) % 32])
    indoor = np.hstack(room_points(count)) / (1, 1, 1, 255, 255, 255)
    for table in (kitti[:, :3], kitti, nuscenes, indoor):
        cloud = read_bytes("a.bin", table.astype("<f4").tobytes())
        np.testing.assert_array_equal(cloud.xyz, table[:, :3].astype("f4"))
        assert (cloud.rgb is not None) == (table is indoor)
        if table.shape[1] in (4, 5):
            np.testing.assert_allclose(cloud.intensity, kitti[:, 3], atol=0.002)


def test_a_bin_that_is_unclear_cut_or_not_float32_is_refused(read_bytes):
    featureless = np.random.default_rng(0).random((600, 4), np.float32).tobytes()
    with pytest.raises(ReadError, match=r"unclear how many.*--columns"):
        read_bytes("a.bin", featureless)
    assert len(read_bytes("a.bin", featureless, columns="x,y,z,intensity")) == 600
    with pytest.raises(ReadError, match="truncated"):
        read_bytes("a.bin", sweep_points(3000).tobytes()[:-20])  # Now whole points of 5.
    with pytest.raises(ReadError, match="float32"):
        read_bytes("a.bin", sweep_points().astype("f8").tobytes())


def test_a_stated_intensity_scale(read_bytes):
    assert read_bytes("a.xyz", "1 2 3 50\n", intensity_max=100).intensity.tolist() == [0.5]


def test_a_pixel_lands_on_its_ray_and_the_top_of_the_image_is_up():
    cloud = depth_to_cloud(DEPTH, [[60, 0, 31.5], [0, 50, 23.5], [0, 0, 1]], depth_scale=1000)
    z = DEPTH[2, 40] / 1000
    np.testing.assert_allclose(cloud.xyz[2 * 64 + 40], [8.5 / 60 * z, -21.5 / 50 * z, z], rtol=1e-6)
    assert (cloud.image_shape, cloud.unit) == ((48, 64), "m")
    assert (cloud.xyz @ cloud.to_model_frame.T)[:64, 2].min() > 0


@pytest.mark.parametrize("invalid", [0, np.nan, np.inf, 65535, -1])
def test_invalid_depth_touches_nothing_else(invalid):
    depth = DEPTH.astype(np.float32)
    depth[0, 5] = invalid
    expected = depth_to_cloud(DEPTH, **CAMERA).xyz
    expected[5] = np.nan
    np.testing.assert_array_equal(depth_to_cloud(depth, **CAMERA).xyz, expected)
    with pytest.raises(InputError, match="no valid pixel"):
        depth_to_cloud(np.full((4, 4), invalid), **CAMERA)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth_scale": 0.001}, "units per metre"),
        ({"intrinsics": [[60, 0, 0], [0, 50, 0], [31, 23, 1]]}, "transposed"),
        ({"intrinsics": (0, 50, 31, 23)}, "positive"),
        ({"colour": np.zeros((24, 32, 3))}, "colour must have shape"),
        ({"encoding": "sunrgbd"}, "not bit-rotated"),
    ],
)
def test_bad_camera_arguments(change, message):
    with pytest.raises(InputError, match=message):
        depth_to_cloud(DEPTH, **CAMERA | change)


def test_every_way_to_store_depth_gives_one_cloud(tmp_path, read_bytes):
    np.save(tmp_path / "metres.npy", DEPTH / 1000)
    np.savez(
        tmp_path / "frame.npz", depth=DEPTH, K=[[60, 0, 31.5], [0, 50, 23.5], [0, 0, 1]], depth_scale=1000
    )
    for cloud in (
        read_bytes("a.png", image_bytes(DEPTH), **CAMERA),
        read_bytes("a.png", image_bytes(DEPTH), intrinsics=CAMERA["intrinsics"], unit="mm"),
        read_point_cloud(tmp_path / "metres.npy", intrinsics=CAMERA["intrinsics"]),
        read_point_cloud(tmp_path / "frame.npz"),
    ):
        np.testing.assert_allclose(cloud.xyz, depth_to_cloud(DEPTH, **CAMERA).xyz, rtol=1e-6)
        assert (cloud.unit, cloud.up, cloud.image_shape) == ("m", "-y", (48, 64))


def test_rotated_bits_are_never_read_as_plain_depth(read_bytes):
    depth = DEPTH.copy()
    depth[0, 0] = 9001  # Far enough to wrap into the low bits.
    data = image_bytes((depth << 3) | (depth >> 13))
    with pytest.raises(ReadError, match="--depth-encoding"):
        read_bytes("a.png", data, **CAMERA)
    cloud = read_bytes("a.png", data, depth_encoding="sunrgbd", **CAMERA)
    np.testing.assert_array_equal(cloud.xyz, depth_to_cloud(depth, **CAMERA).xyz)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (DEPTH, {"depth_scale": 1000}, "needs intrinsics="),
        (DEPTH, {"intrinsics": CAMERA["intrinsics"]}, "needs depth_scale="),
        (DEPTH, CAMERA | {"intrinsics": (525, 525, 319.5, 239.5)}, "scale them to its size"),
        (DEPTH.astype(np.uint8), CAMERA, "16-bit"),
    ],
)
def test_a_depth_image_is_never_guessed_at(read_bytes, image, options, message):
    with pytest.raises(ReadError, match=message):
        read_bytes("a.png", image_bytes(image), **options)


def test_colour_from_a_file_or_a_folder(tmp_path, read_bytes):
    (tmp_path / "rgb").mkdir()
    larger = tmp_path / "rgb" / "7.color.png"
    larger.write_bytes(image_bytes(np.full((96, 128, 3), (255, 51, 0), np.uint8)))
    for colour in (larger, larger.parent, "rgb"):
        cloud = read_bytes("7.depth.png", image_bytes(DEPTH), colour=colour, **CAMERA)
        np.testing.assert_allclose(cloud.rgb, [[1, 0.2, 0]] * DEPTH.size)
    with pytest.raises(ReadError, match=r"named like 8\.depth"):
        read_bytes("8.depth.png", image_bytes(DEPTH), colour=larger.parent, **CAMERA)
    with pytest.raises(ReadError, match="not registered"):
        read_bytes("7.depth.png", image_bytes(DEPTH[:40]), colour=larger, **CAMERA)
