import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support.encoders import calibrated, depth_image, room

from depthcontrast_hub import DepthContrastError, feature_file, load_features
from depthcontrast_hub.cli import main
from depthcontrast_hub.io import write_ply


@pytest.fixture
def extract(model_folder, capsys):
    def run(*arguments, model="pointnet2_1x"):
        main(["extract", *map(str, arguments), "--model", model_folder(model)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def scans(tmp_path):
    write_ply(tmp_path / "scans/a.ply", room(50))
    write_ply(tmp_path / "scans/upstairs/a.ply", room(60))
    np.save(tmp_path / "scans/a.npy", room(70))
    return tmp_path / "scans"


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_a_file_gets_what_the_library_gives(extract, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_file, "_BLOCK_BYTES", 100_000)
    assert "out.npz" in extract(scans / "a.ply", "--output", tmp_path / "out.npz", "--per-point")
    expected = calibrated("pointnet2_1x").extract_features(scans / "a.ply")
    for stored in (dict(np.load(tmp_path / "out.npz")), load_features(tmp_path / "out.npz")):
        for name in ("embedding", "xyz", "features", "valid"):
            np.testing.assert_array_equal(stored[name], getattr(expected, name))
        np.testing.assert_array_equal(stored["per_point"], expected.per_point())
    assert isinstance(stored["per_point"], np.memmap) and stored["metadata"]["architecture"] == "pointnet2_1x"


def test_reader_options_reach_a_depth_image(extract, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    depth, intrinsics = depth_image(12, 16)
    Image.fromarray(depth).save("depth.png")
    with pytest.raises(SystemExit, match="--intrinsics"):
        extract("depth.png")
    extract("depth.png", "--intrinsics", *intrinsics, "--depth-scale", 1000)
    assert load_features("depth.png.npz")["image_shape"].tolist() == [12, 16]


def test_a_folder_keeps_its_layout_and_is_not_done_twice(extract, scans, tmp_path):
    assert "3 written" in extract(scans, "--output", tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {"a.ply.npz", "a.npy.npz", "upstairs/a.ply.npz"}
    for name, count in (("a.ply", 50), ("upstairs/a.ply", 60), ("a.npy", 70)):
        assert len(load_features(tmp_path / f"out/{name}.npz")["valid"]) == count
    assert "3 already finished" in extract(scans, "--output", tmp_path / "out")


def test_stale_and_damaged_outputs_are_done_again(extract, scans):
    output = ("--output", scans / "out")
    extract(scans, *output)
    write_ply(scans / "a.ply", room(50, seed=1))
    os.truncate(scans / "out/a.npy.npz", 1000)
    assert "1 already finished, 0 failed" in extract(scans, *output)
    for options in (["--layers", "sa2"], ["--up", "y"], ["--per-point"], ["--fit-unit-sphere"], []):
        assert "3 written" in extract(scans, *output, *options)
    assert "3 written" in extract(scans, *output, model="pointnet2_msg")


def test_other_weights_in_the_same_folder_are_another_model(scans, tmp_path, capsys):
    encoder = calibrated("pointnet2_1x")
    for dtype in (None, torch.float16):
        encoder.save_pretrained(tmp_path / "model", dtype=dtype)
        main(["extract", str(scans), "--output", str(tmp_path / "out"), "--model", str(tmp_path / "model")])
        assert "3 written" in capsys.readouterr().out


def test_bad_files_are_listed_and_the_rest_are_done(extract, scans, tmp_path, capsys):
    (scans / "0_cut.ply").write_bytes((scans / "a.ply").read_bytes()[:300])
    write_ply(scans / "millimetres.ply", room(1000) * 1000)
    with pytest.raises(SystemExit, match="2 of 5 scans failed"):
        extract(scans, "--output", tmp_path / "out")
    listed = capsys.readouterr().err
    assert "0_cut.ply" in listed and "millimetres.ply" in listed and len(contents(tmp_path / "out")) == 3


def test_a_failed_write_leaves_no_file_and_spares_the_rest_of_its_batch(
    extract, scans, tmp_path, monkeypatch
):
    def fill_the_disk(archive, result, progress):
        if len(result.valid) == 50:
            raise OSError("no space left")

    monkeypatch.setattr(feature_file, "_stream_per_point", fill_the_disk)
    with pytest.raises(SystemExit, match="1 of 3"):
        extract(scans, "--output", tmp_path / "out", "--per-point")
    assert set(contents(tmp_path / "out")) == {"a.npy.npz", "upstairs/a.ply.npz"}


def test_inputs_and_other_peoples_files_are_never_overwritten(extract, scans, tmp_path):
    np.savez(scans / "a.ply.npz", xyz=room(20))
    before = contents(scans)
    with pytest.raises(SystemExit, match="overwrite the input"):
        extract(scans / "a.ply.npz", "--output", scans / "upstairs/../a.ply.npz")
    with pytest.raises(SystemExit, match="not a feature file"):
        extract(scans / "a.npy", "--output", scans / "a.ply.npz")
    with pytest.raises(SystemExit, match=r"\.npz"):
        extract(scans / "a.ply", "--output", scans / "a.ply")
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 of 4"):
            extract(scans, "--output", scans)
    assert before.items() <= contents(scans).items()


def test_a_newer_feature_file_is_neither_read_nor_replaced(extract, scans, tmp_path):
    np.savez(tmp_path / "new.npz", format_version=2, embedding=np.zeros(3))
    with pytest.raises(DepthContrastError, match="upgrade"):
        load_features(tmp_path / "new.npz")
    with pytest.raises(SystemExit, match="upgrade"):
        extract(scans / "a.ply", "--output", tmp_path / "new.npz")


def test_a_missing_or_empty_source_is_one_line(extract, tmp_path):
    with pytest.raises(SystemExit, match="no such file"):
        extract(tmp_path / "absent.ply")
    with pytest.raises(SystemExit, match="holds no scan"):
        extract(tmp_path)


def test_torchrun_splits_a_folder_and_a_bad_file_stops_no_rank(scans, tmp_path, model_folder):
    (scans / "bad.ply").write_text("ply")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [
        "--nproc-per-node=2",
        "-m",
        "depthcontrast_hub",
        "extract",
        scans,
        "--output",
        tmp_path / "out",
    ]
    done = subprocess.run(
        [*launch, *command, "--model", model_folder("pointnet2_1x")],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode != 0 and "bad.ply" in done.stderr
    assert done.stdout.count("written") == 1 and "3 written" in done.stdout
    assert len(contents(tmp_path / "out")) == 3


def test_a_command_that_loads_triton_exits_quietly():
    pytest.importorskip("triton")
    program = "from depthcontrast_hub.cli import run_process; run_process(lambda _: __import__('triton'))"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert process.stderr == ""
