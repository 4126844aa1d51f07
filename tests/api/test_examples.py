import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.encoders import depth_image, room, sweep

from depthcontrast_hub.io import write_ply

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_depth_frame(run_example):
    depth, intrinsics = depth_image()
    Image.fromarray(depth).save("depth.png")
    assert "(48, 64, 16)" in run_example("depth_frame.py", "depth.png", "--intrinsics", *intrinsics)
    assert Image.open("depth_features.png").size == (1280, 960)


def test_lidar_sweep(run_example, model_folder):
    np.column_stack([sweep(), np.linspace(0, 1, 4000, dtype=np.float32)]).tofile("sweep.bin")
    assert "4000 points" in run_example("lidar_sweep.py", "sweep.bin", "--model", model_folder("lidar_unet"))
    assert Path("sweep_features.png").exists()


def test_search_finds_another_scan_of_the_same_room(run_example):
    for name, size in {"corridor": (9, 1.5, 2.5), "office": (4, 3, 2.5), "cupboard": (1, 1, 2)}.items():
        write_ply(f"scans/{name}.ply", room(2000, size))
    write_ply("query.ply", room(2000, (4, 3, 2.5), seed=1))
    assert "office.ply" in run_example("search_folder.py", "scans", "query.ply").splitlines()[0]


def test_a_few_labels_segment_a_room(run_example):
    xyz = room(6000)
    truth = np.select([np.abs(xyz[:, :2]).min(1) < 0.02, xyz[:, 2] > 0.5], [2, 1], 0)
    write_ply("room.ply", xyz)
    clicks = [
        f"{x},{y},{z},{name}"
        for number, name in enumerate(["floor", "table", "wall"])
        for x, y, z in xyz[truth == number][:10]
    ]
    Path("clicks.csv").write_text("\n".join(clicks))
    run_example("few_labels.py", "room.ply", "clicks.csv")
    assert (np.load("labels.npy") == truth).mean() > 0.85
