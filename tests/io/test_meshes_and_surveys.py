import struct

import laspy
import numpy as np
import pytest
import trimesh
from laspy.vlrs.known import WktCoordinateSystemVlr
from support.scan_files import room_points

from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import read_point_cloud

XYZ, RGB = room_points()
SURVEY = XYZ.astype(np.float64).round(3) + np.array([500_000, 5_000_000, 100])
GEOGRAPHIC = 'GEOGCS["NAD83",UNIT["degree",0.0174532925199433]]'
FEET = f'PROJCS["Oregon",{GEOGRAPHIC},UNIT["US survey foot",0.304800609601219]]'


@pytest.mark.parametrize(
    ("suffix", "kind"), [("off", "off"), ("obj", "obj"), ("stl", "stl"), ("stl", "stl_ascii")]
)
def test_meshes_from_another_writer_keep_their_triangles(read_bytes, suffix, kind):
    mesh = trimesh.creation.icosphere(1)
    cloud = read_bytes(f"a.{suffix}", mesh.export(file_type=kind))
    np.testing.assert_allclose(cloud.xyz[cloud.faces], mesh.triangles, atol=1e-6)


def test_binary_stl_may_start_with_solid(read_bytes):
    data = trimesh.creation.box().export(file_type="stl")
    assert len(read_bytes("a.stl", b"solid box".ljust(80) + data[80:]).faces) == 12


def test_obj_keeps_each_vertex_once_and_in_order(read_bytes):
    text = (
        "mtllib absent.mtl\nv 0 0 0 1 0 0\nv 9 9 9 0 1 0 # unused\nv 1 0 0 0 0 1\nv 0 1 0 1 1 1\nvt 0 0\n"
        "usemtl a\nf -4/1 -2/1 \\\n -1/1\nv 1 1 0 0 0 0\nusemtl b\nf 1//1 3//1 -1//1 4//1\n"
    )
    cloud = read_bytes("a.obj", text.replace("\n", "\r\n"))
    assert cloud.xyz.tolist() == [[0, 0, 0], [9, 9, 9], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    assert cloud.faces.tolist() == [[0, 2, 3], [0, 2, 4], [0, 4, 3]]
    assert cloud.rgb[1].tolist() == [0, 1, 0]


def test_off_with_colours_comments_and_counts_run_into_the_keyword(read_bytes):
    text = "COFF3 1 0\n# note\n\n0 0 0 255 0 0 255\n1 0 0 0 255 0 255 # b\n0 1 0 0 0 255 255\n3 0 1 2 9 9 9\n"
    cloud = read_bytes("a.off", text)
    assert cloud.rgb.tolist() == np.eye(3).tolist() and cloud.faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "only 1"),
        ("a.obj", "v 0 0 0\nf 0 1 1\n", "vertex 0"),
        ("a.off", "OFF\n999999999 0 0\n0 0 0\n", "truncated"),
        ("a.off", "OFF\n1 1 0\n0 0 0\n99999999999 0 0 0\n", "more corners"),
    ],
)
def test_damaged_meshes(read_bytes, name, text, message):
    with pytest.raises(ReadError, match=message):
        read_bytes(name, text)


def write_survey(path, records=(), colour=True):
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.scales, header.offsets = [0.001] * 3, [500_000, 5_000_000, 0]
    header.vlrs.extend(records)
    las = laspy.LasData(header)
    las.x, las.y, las.z = SURVEY.T
    if colour:
        las.red, las.green, las.blue = RGB.T.astype(np.uint16) * 257
    las.write(path)
    return path


def geo_keys(keys):
    entries = b"".join(struct.pack("<4H", key, 0, 1, value) for key, value in keys.items())
    return laspy.VLR("LASF_Projection", 34735, record_data=struct.pack("<4H", 1, 1, 0, len(keys)) + entries)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_survey_files_keep_millimetres_and_drop_empty_channels(tmp_path, name):
    cloud = read_point_cloud(write_survey(tmp_path / name))
    np.testing.assert_allclose(cloud.xyz, SURVEY, rtol=0, atol=1e-6)
    np.testing.assert_allclose(cloud.rgb, RGB / 255, atol=1e-6)
    assert cloud.intensity is None and cloud.unit is None
    assert read_point_cloud(write_survey(tmp_path / name, colour=False)).rgb is None


@pytest.mark.parametrize(
    ("record", "unit", "z_factor"),
    [
        (geo_keys({3076: 9002}), "ft", 1),
        (geo_keys({3076: 9001}), "m", 1),
        (geo_keys({3076: 9001, 4099: 9002}), "m", 0.3048),
        (WktCoordinateSystemVlr(FEET), "ft", 1),
        (
            WktCoordinateSystemVlr(f'COMPD_CS["both",{FEET},VERT_CS["NAVD88",UNIT["metre",1]]]'),
            "ft",
            3937 / 1200,
        ),
    ],
)
def test_the_declared_unit_is_used_unless_one_is_stated(tmp_path, record, unit, z_factor):
    path = write_survey(tmp_path / "a.las", [record])
    cloud = read_point_cloud(path)
    assert cloud.unit == unit
    np.testing.assert_allclose(cloud.xyz, SURVEY * (1, 1, z_factor), rtol=1e-12)
    assert read_point_cloud(path, unit="cm").unit == "cm"


@pytest.mark.parametrize("record", [geo_keys({1024: 2}), WktCoordinateSystemVlr(GEOGRAPHIC)])
def test_degrees_are_not_taken_for_metres(tmp_path, record):
    with pytest.raises(ReadError, match="degrees"):
        read_point_cloud(write_survey(tmp_path / "a.las", [record]))


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(("offset", "claim"), [(247, 400_000_000), (247, 300), (100, 4_000_000_000)])
def test_a_survey_header_that_claims_too_much(tmp_path, read_bytes, name, offset, claim):
    data = bytearray(write_survey(tmp_path / name).read_bytes())
    struct.pack_into("<I", data, offset, claim)
    with pytest.raises(ReadError, match="truncated"):
        read_bytes(name, bytes(data))


@pytest.mark.parametrize("count", [200, 60_000], ids=["one chunk", "two chunks"])
def test_a_damaged_chunk_size_does_not_take_the_process_down(tmp_path, read_bytes, count):
    las = laspy.create()
    las.x, las.y, las.z = room_points(count)[0].T
    las.write(tmp_path / "a.laz")
    np.testing.assert_array_equal(read_point_cloud(tmp_path / "a.laz").xyz, las.xyz)
    data = (tmp_path / "a.laz").read_bytes()
    damaged = data.replace(struct.pack("<I", 50_000), struct.pack("<I", 4_000_000_000), 1)
    assert damaged != data
    if count == 200:  # One chunk may be as roomy as it likes.
        np.testing.assert_array_equal(read_bytes("a.laz", damaged).xyz, las.xyz)
    else:
        with pytest.raises(ReadError, match="damaged"):
            read_bytes("a.laz", damaged)
