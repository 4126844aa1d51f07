import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from support.scan_files import depth_image, image_bytes, room_points, sens_bytes, sweep_points, write_zip

from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import depth_to_cloud, find_scans, write_ply
from training import prepare
from training.shards import open_scans

CAMERA = (60, 50, 30, 20)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def run(source, output, *flags):
    prepare.main([str(source), "--output", str(output), "--workers", "1", *map(str, flags)])
    return open_scans(output)


def nearest(cloud, xyz):
    """For each stored point, its row in `xyz` and its distance from that row."""
    distances = np.linalg.norm(cloud.xyz[:200, None] - xyz, axis=2)
    return distances.argmin(axis=1), distances.min(axis=1).max()


def upright(depth, intrinsics=CAMERA):
    cloud = depth_to_cloud(depth, intrinsics, depth_scale=1000)
    return cloud.xyz @ cloud.to_model_frame.T


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_scans_are_stored_thinned_shuffled_upright_and_in_metres(source, output):
    xyz, rgb = room_points(900)
    write_ply(source / "a.ply", xyz[:, [0, 2, 1]] * (100, 100, -100), rgb)
    scans = run(source, output, "--unit", "cm", "--up", "y", "--max-points", 500)
    rows, error = nearest(scans[0], xyz)
    assert (len(scans), scans.name(0), len(scans[0]), scans[0].xyz.dtype) == (1, "a.ply", 500, np.float32)
    assert error < 1e-4 and len(set(rows)) == 200 and (np.diff(rows) < 0).mean() > 0.3
    np.testing.assert_allclose(scans[0].rgb[:200], rgb[rows] / 255, atol=1e-6)
    assert (output / "shards" / "000000.points").stat().st_size == 500 * 9
    assert find_scans(output) == []


@pytest.mark.parametrize(("stretch", "tolerance"), [(1, 0.003), (10, 0)])
def test_a_sweep_keeps_its_frame_and_its_points(source, output, stretch, tolerance):
    sweep = sweep_points()
    sweep[100:, :2] *= stretch
    sweep.tofile(source / "a.bin")
    stored = run(source, output, "--max-points", 500, "--unit", "m")[0]
    rows, error = nearest(stored, sweep[:, :3])
    assert len(stored) == len(sweep) and error <= tolerance
    np.testing.assert_allclose(stored.intensity[:200], sweep[rows, 3], atol=0.002)


@pytest.mark.parametrize(("colour_codec", "depth_codec"), [(0, 0), (1, 1), (2, 1)])
def test_sens_frames_use_their_own_cameras(source, output, colour_codec, depth_codec):
    colour = np.zeros((110, 140, 3), np.uint8)
    colour[..., 0], colour[..., 1] = np.arange(140), np.arange(110)[:, None]
    frames = [(depth_image(seed=seed), colour) for seed in range(5)]
    (source / "a.sens").write_bytes(sens_bytes(frames, CAMERA, (120, 100, 64, 46), colour_codec, depth_codec))
    write_ply(source / "a_vh_clean.ply", room_points()[0])  # ScanNet's mesh of the scene is not a frame.
    scans = run(source, output, "--frame-step", 2)
    assert [scans.name(index) for index in range(len(scans))] == [f"a.sens:00000{n}" for n in (0, 2, 4)]
    pixels, error = nearest(scans[1], upright(frames[2][0]))
    assert error < 1e-4
    expected = np.stack([pixels % 64 * 2 + 4, pixels // 64 * 2 + 6], axis=1)
    np.testing.assert_allclose(scans[1].rgb[:200, :2] * 255, expected, atol=4 if colour_codec == 2 else 1e-3)


def test_a_cut_recording_keeps_its_good_frames(source, output):
    colour = np.zeros((48, 64, 3), np.uint8)
    frames = [(depth, colour) for depth in (depth_image(), depth_image() * 0, depth_image(), depth_image())]
    (source / "a.sens").write_bytes(sens_bytes(frames, CAMERA, CAMERA)[:-50])
    assert len(run(source, output, "--frame-step", 1)) == 2
    blank, cut = (output / "skipped.log").read_text().splitlines()
    assert "frame 000001" in blank and "no valid pixel" in blank
    assert "a.sens" in cut and "claims 4 frames, but the file holds 3" in cut


def test_redwood_pairs_depth_and_colour_by_time(source, output):
    members = {}
    for frame in range(3):
        depth = np.zeros((480, 640), np.uint16)
        depth[:20, :20] = 1000 + frame
        members[f"depth/{frame:07d}-{frame * 100:012d}.png"] = image_bytes(depth)
    for frame, (moment, level) in enumerate([(5, 50), (190, 200)]):
        colour = np.full((480, 640, 3), level, np.uint8)
        members[f"rgb/{frame:07d}-{moment:012d}.jpg"] = image_bytes(colour, "JPEG")
    write_zip(source / "00001.zip", members)
    scans = run(source, output, "--frame-step", 2)
    assert (len(scans), scans.name(1)) == (2, "00001.zip:0000002-000000000200")
    assert nearest(scans[1], upright(depth[:20, :20], (525, 525, 319.5, 239.5)))[1] < 1e-4
    np.testing.assert_allclose(scans[1].rgb, 200 / 255, atol=0.01)


def test_a_folder_of_depth_images_needs_its_camera_and_can_then_be_retried(source, output):
    for frame in range(4):
        (source / f"{frame}.png").write_bytes(image_bytes(depth_image(seed=frame)))
    with pytest.raises(SystemExit, match=r"no scan could be prepared.*--intrinsics"):
        run(source, output)
    scans = run(source, output, "--intrinsics", *CAMERA, "--depth-scale", 1000, "--file-step", 2)
    assert len(scans) == 2 and nearest(scans[1], upright(depth_image(seed=2)))[1] < 1e-4


def test_every_skipped_file_is_listed(source, output, capsys):
    write_ply(source / "good.ply", room_points()[0])
    write_ply(source / "tiny.ply", room_points(5)[0])
    write_ply(source / "millimetres.ply", room_points(2000)[0] * 1000)
    (source / "cut.ply").write_bytes((source / "good.ply").read_bytes()[:-9])
    write_zip(source / "other.zip", {"a.txt": "a"})
    assert len(run(source, output)) == 1
    reasons = {
        "cut.ply": "truncated",
        "tiny.ply": "--min-points",
        "millimetres": "--unit",
        "other.zip": "Redwood",
    }
    for report in (capsys.readouterr().err, (output / "skipped.log").read_text()):
        for name, reason in reasons.items():
            assert any(name in line and reason in line for line in report.splitlines())


def test_an_output_that_holds_something_else_is_left_as_it_is(source, output):
    write_ply(source / "a.ply", room_points()[0])
    with pytest.raises(SystemExit, match="holds other files"):
        run(source, source)
    assert [path.name for path in source.iterdir()] == ["a.ply"]
    run(source, output)
    before = contents(output)
    with pytest.raises(SystemExit, match="different --max-points"):
        run(source, output, "--max-points", 150)
    with FileLock(output / ".lock"), pytest.raises(SystemExit, match="another process"):
        run(source, output)
    write_ply(source / "a.ply", room_points(seed=1)[0])
    with pytest.raises(SystemExit, match="different sources"):
        run(source, output)
    assert contents(output) == before


def test_damage_is_named_and_repaired_and_a_newer_format_is_refused(source, output):
    write_ply(source / "a.ply", room_points()[0])
    scans = run(source, output)
    before = contents(output)
    shard = output / "shards" / "000000.points"
    for damaged in (b"\1" * shard.stat().st_size, b"\1"):
        shard.write_bytes(damaged)
        with pytest.raises(ReadError, match=r"a\.ply from .*000000\.points.*damaged"):
            scans[0]
    run(source, output)
    assert contents(output) == before
    (output / "prepared.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ReadError, match="upgrade"):
        open_scans(output)


def test_a_killed_parallel_run_resumes_to_the_bytes_of_an_unbroken_one(source, output, tmp_path):
    frames = [(depth_image(seed=seed), np.zeros((48, 64, 3), np.uint8)) for seed in range(20)]
    recording = sens_bytes(frames, CAMERA, CAMERA)
    for number in range(40):
        (source / f"{number}.sens").write_bytes(recording)
    command = [sys.executable, "-m", "training.prepare", source, "--output", output, "--frame-step", "1"]
    with subprocess.Popen([*command, "--workers", "2"], cwd=Path(prepare.__file__).parents[1]) as process:
        while process.poll() is None and not any(output.glob("shards/0*.json")):
            time.sleep(0.002)
        process.kill()
    with pytest.raises(ReadError, match="partly prepared"):
        open_scans(output)
    finished = next(output.glob("shards/0*.json")).with_suffix(".points")
    written = finished.stat().st_mtime_ns
    assert len(run(source, output, "--frame-step", 1)) == 800
    assert finished.stat().st_mtime_ns == written and not any(output.rglob(".partial-*"))
    run(source, tmp_path / "unbroken", "--frame-step", 1)
    assert contents(output) == contents(tmp_path / "unbroken")
