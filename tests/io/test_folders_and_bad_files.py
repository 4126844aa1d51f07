import io
import os
import tracemalloc

import laspy
import numpy as np
import pytest
import trimesh
from support.scan_files import axes, depth_image, image_bytes, pcd_bytes, ply_bytes, room_points

from depthcontrast_hub.errors import InputError, ReadError
from depthcontrast_hub.io import ReadOptions, find_scans, read_point_cloud
from depthcontrast_hub.io.formats import READERS
from depthcontrast_hub.io.limits import MAX_FILE_BYTES

XYZ, RGB = room_points()
CAMERA = {"intrinsics": (60, 60, 32, 24), "depth_scale": 1000}


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def survey(compress):
    las = laspy.create()
    las.x, las.y, las.z = XYZ.T
    return written(lambda buffer: las.write(buffer, do_compress=compress))


WHOLE_FILES = {
    "binary.ply": ply_bytes(axes(XYZ)),
    "text.ply": ply_bytes(axes(XYZ), "ascii"),
    **{f"{kind}.pcd": pcd_bytes(axes(XYZ), kind) for kind in ("ascii", "binary", "binary_compressed")},
    "a.las": survey(False),
    "a.laz": survey(True),
    "a.off": trimesh.creation.icosphere(1).export(file_type="off").encode(),
    "binary.stl": trimesh.creation.box().export(file_type="stl"),
    "text.stl": trimesh.creation.box().export(file_type="stl_ascii").encode(),
    "a.pts": b"200\n" + written(lambda buffer: np.savetxt(buffer, XYZ)),
    "a.npy": written(lambda buffer: np.save(buffer, XYZ)),
    "a.npz": written(lambda buffer: np.savez(buffer, xyz=XYZ)),
    "a.png": image_bytes(depth_image()),
}


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_a_file_cut_anywhere_is_refused_by_name(read_bytes, name):
    data = WHOLE_FILES[name]
    assert len(read_bytes(name, data, **CAMERA)) > 0
    for kept in np.linspace(0, 0.97 * len(data), 25, dtype=int):
        with pytest.raises(ReadError, match=name):
            read_bytes(name, data[:kept], **CAMERA)


@pytest.mark.parametrize("suffix", READERS)
def test_another_kind_of_file_is_refused(read_bytes, suffix):
    for data in (np.random.default_rng(0).bytes(4800), b"<html><body>404 Not Found</body></html>\n" * 12):
        with pytest.raises(ReadError):
            read_bytes(f"a{suffix}", data, **CAMERA)


@pytest.mark.parametrize(
    ("name", "honest", "false"),
    [
        ("binary.ply", b"vertex 200", b"vertex 400000000"),
        ("text.ply", b"vertex 200", b"vertex 400000000"),
        ("binary_compressed.pcd", b"POINTS 200", b"POINTS 300000000"),
        ("a.pts", b"200\n", b"400000000\n"),
        ("a.npy", b"(200, 3), }      ", b"(400000000, 3), }"),
    ],
)
def test_a_false_claim_takes_no_memory(read_bytes, name, honest, false):
    read_bytes(name, WHOLE_FILES[name])
    tracemalloc.start()
    try:
        with pytest.raises(ReadError, match="truncated"):
            read_bytes(name, WHOLE_FILES[name].replace(honest, false, 1))
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "a.xyz").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ReadError, match="over the limit"):
        read_point_cloud(tmp_path / "a.xyz")


def test_paths_that_are_not_scans(tmp_path):
    (tmp_path / "a.e57").write_text("x")
    for path, message in {"absent.ply": "No such file", ".": "folder", "a.e57": r"formats are \.ply"}.items():
        with pytest.raises(ReadError, match=message):
            read_point_cloud(tmp_path / path)
    with pytest.raises(ReadError, match="does not exist"):
        find_scans(tmp_path / "absent")


@pytest.mark.parametrize("option", [{"unit": "km"}, {"up": ""}, {"decimal": ","}, {"intrinsics": (1, 2)}])
def test_bad_options_are_refused_before_any_file_is_read(option):
    with pytest.raises(InputError, match=next(iter(option))):
        ReadOptions(**option)


def test_find_scans_leaves_out_what_only_lies_beside_scans(tmp_path):
    scans = {
        "a/b.PLY": b"",
        "a/depth.png": WHOLE_FILES["a.png"],
        "broken.npz": b"x",
        "c.npz": WHOLE_FILES["a.npz"],
    }
    others = dict.fromkeys(
        [
            "README.txt",
            "classes.txt",
            "a/0.pose.txt",
            "a/b.labels.npy",
            "a.jpg",
            ".partial-1.ply",
            ".git/a.ply",
        ],
        b"",
    )
    others["a/colour.png"] = image_bytes(RGB[None])
    others["c.npz.npz"] = written(lambda buffer: np.savez(buffer, embedding=XYZ[0], xyz=XYZ, features=XYZ))
    for name, data in (scans | others).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_scans(tmp_path) == sorted(tmp_path / name for name in scans)
