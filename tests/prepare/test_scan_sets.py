import json
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import trimesh
from support.scan_files import room_points, sweep_points

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import ReadOptions, write_ply
from training import prepare
from training.shards import open_scans, writer

XYZ, RGB = room_points()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans" / "deep").mkdir(parents=True)
    for seed, name in enumerate(["a.npy", "deep/b.npy"]):
        xyz, rgb = room_points(seed=seed)
        np.save(tmp_path / "scans" / name, np.hstack([xyz, rgb / 255]))
    return tmp_path / "scans"


@pytest.fixture(params=["folder", "absolute list", "relative list", "prepared", "prepared list"])
def source(request, folder):
    if request.param in ("folder", "prepared"):
        path = folder
    else:
        path = folder.parent / "list.npy"
        root = "scans" if "relative" in request.param else folder
        np.save(path, [f"{root}/a.npy", f"{root}/deep/b.npy"])
    if "prepared" not in request.param:
        return path
    prepare.main([str(path), "--output", str(folder.parent / "prepared")])
    return folder.parent / "prepared"


def test_every_source_gives_the_same_scans_after_pickling(source):
    scans = pickle.loads(pickle.dumps(open_scans(source)))
    assert [scans.name(index) for index in range(len(scans))] == ["a.npy", "deep/b.npy"]
    assert scans[0].xyz.dtype == np.float32
    np.testing.assert_allclose(np.sort(scans[0].xyz, axis=0), np.sort(XYZ, axis=0), atol=1e-4)
    np.testing.assert_allclose(np.sort(scans[0].rgb, axis=0), np.sort(RGB, axis=0) / 255, atol=1e-6)
    with pytest.raises(IndexError):
        scans[2]


def test_the_fingerprint_does_not_depend_on_the_mount_point(source, tmp_path, tmp_path_factory):
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("mount") / "copy")
    assert open_scans(moved / source.name).fingerprint == open_scans(source).fingerprint


def test_the_fingerprint_follows_content_and_options(folder):
    seen = {open_scans(folder).fingerprint, open_scans(folder, ReadOptions(unit="cm")).fingerprint}
    np.save(folder / "a.npy", np.load(folder / "a.npy")[::-1])
    seen.add(open_scans(folder).fingerprint)
    (folder / "a.npy").rename(folder / "c.npy")
    assert len(seen | {open_scans(folder).fingerprint}) == 4


def test_survey_offsets_and_invalid_points_go_but_a_sensors_frame_stays(tmp_path):
    survey = XYZ + np.array([500_000.0, 5_000_000, 100])
    write_ply(tmp_path / "a.ply", np.vstack([survey, [np.nan] * 3]))
    ahead = sweep_points() + np.float32([40, 0, 0, 0])
    ahead.tofile(tmp_path / "b.bin")
    scans = open_scans(tmp_path)
    np.testing.assert_allclose(scans[0].xyz, XYZ - np.median(XYZ, axis=0), atol=1e-5)
    np.testing.assert_array_equal(scans[1].xyz, ahead[:, :3])


def test_a_mesh_gives_points_on_its_surface(tmp_path):
    trimesh.creation.box((2, 2, 2)).export(tmp_path / "box.stl")
    xyz = open_scans(tmp_path)[0].xyz
    assert len(np.unique(xyz, axis=0)) > 10_000
    np.testing.assert_allclose(np.abs(xyz).max(axis=1), 1, atol=1e-6)


def test_sources_that_cannot_be_read_are_named(folder, tmp_path):
    (folder / "a.npy").write_bytes(b"broken")
    with pytest.raises(ReadError, match=r"a\.npy"):
        open_scans(folder)[0]
    (folder / "a.sens").write_bytes(b"")
    (tmp_path / "empty").mkdir()
    np.save(tmp_path / "stale.npy", ["/absent/a.npy"])
    cases = {
        "scans": r"training\.prepare",
        "empty": "no scans",
        "absent": "not exist",
        "stale.npy": "/absent/a",
    }
    for name, message in cases.items():
        with pytest.raises(ReadError, match=message):
            open_scans(tmp_path / name)


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_200000_prepared_frames_take_no_more_memory_than_one(tmp_path):
    writer.write_shard(tmp_path, 0, [("frame", PointCloud(XYZ, RGB))], [])
    receipt = json.loads((tmp_path / "shards" / "000000.json").read_text())
    for shard in range(200):  # Each lists that one scan a thousand times.
        scans = [receipt["scans"][0] | {"name": f"{shard}:{frame}"} for frame in range(1000)]
        (tmp_path / "shards" / f"{shard:06d}.json").write_text(json.dumps(receipt | {"scans": scans}))
        if shard:
            shutil.copy(tmp_path / "shards" / "000000.points", tmp_path / "shards" / f"{shard:06d}.points")
    writer.write_index(tmp_path, 200, {})

    def visit():
        scans = open_scans(tmp_path)
        assert all(len(scans[index]) == len(XYZ) for index in range(0, 200_000, 997))
        return scans

    scans, peak = peak_bytes(visit)
    assert (len(scans), scans.name(199_999)) == (200_000, "199:999")
    assert peak < 500_000 and len(pickle.dumps(scans)) < 1000


def test_a_list_of_200000_files_is_held_as_its_names_alone(folder):
    names = ["a.npy"] + [f"frames/{frame:06d}.npy" for frame in range(199_999)]
    np.save(folder / "list.npy", names)
    scans = open_scans(folder / "list.npy")
    assert (len(scans), len(scans[0]), scans.name(199_999)) == (200_000, len(XYZ), names[-1])
    assert len(pickle.dumps(scans)) < 200_000 * 32
    with pytest.raises(ReadError, match=r"frames/000000\.npy"):
        scans[1]
