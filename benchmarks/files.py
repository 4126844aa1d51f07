"""Reading each format, and preparing folders for pretraining."""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pypcd4
import trimesh
from PIL import Image

from depthcontrast_hub import PointCloud
from depthcontrast_hub.io import ReadOptions, write_ply

from .bench import Bench
from .processes import run_python
from .report import Row, Table, duration, memory, number
from .scans import upright, write_npz

_INTRINSICS = (585.0, 585.0, 320.0, 240.0)
_OPTIONS = ReadOptions(intrinsics=_INTRINSICS, depth_scale=1000)
_PREPARED_FILES = 256


def tables(bench: Bench) -> Iterator[Table]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        frame, sweep = (upright(bench.scans.large(lidar)) for lidar in (False, True))
        _write_formats(folder, frame)
        np.column_stack([sweep.xyz, np.asarray(sweep.intensity)]).astype(np.float32).tofile(
            folder / "sweep.bin"
        )
        yield Table(
            "Readers",
            "`read_point_cloud` on a 640x480 frame in each format, and on a sweep, from the page cache.",
            [
                _reader_row(bench, path)
                for path in sorted(folder.iterdir(), key=lambda path: (path.suffix, path.name))
            ],
        )
        yield Table(
            "Preparing data",
            f"One whole `python -m training.prepare` process, on {_PREPARED_FILES} copies of a file, with a "
            "worker for each core. Peak memory is the largest process's.",
            [_prepare_row(folder / name) for name in ("depth.png", "sweep.bin")],
        )


def _write_formats(folder: Path, cloud: PointCloud) -> None:
    xyz, rgb = cloud.xyz, np.rint(np.asarray(cloud.rgb) * 255).astype(np.uint8)
    table = np.column_stack([xyz, rgb])
    write_ply(folder / "binary.ply", xyz, rgb)
    write_npz(folder / "arrays.npz", cloud)
    np.save(folder / "table.npy", table)
    _depth_image(xyz).save(folder / "depth.png")

    buffer = BytesIO()
    np.savetxt(buffer, table, "%.4f %.4f %.4f %d %d %d")
    rows = buffer.getvalue()
    header = (folder / "binary.ply").read_bytes().partition(b"end_header\n")
    (folder / "text.ply").write_bytes(header[0].replace(b"binary_little_endian", b"ascii") + header[1] + rows)
    (folder / "text.xyz").write_bytes(rows)
    (folder / "text.csv").write_bytes(b"x,y,z,red,green,blue\n" + rows.replace(b" ", b","))

    for encoding in (pypcd4.Encoding.ASCII, pypcd4.Encoding.BINARY, pypcd4.Encoding.BINARY_COMPRESSED):
        pypcd4.PointCloud.from_xyz_points(xyz).save(folder / f"{encoding.value}.pcd", encoding)

    survey = laspy.create(point_format=2)
    survey.header.scales = np.full(3, 0.001)
    survey.x, survey.y, survey.z = xyz.T
    survey.red, survey.green, survey.blue = rgb.T.astype(np.uint16) * 257
    corners = len(xyz) // 3 * 3
    mesh = trimesh.Trimesh(xyz, np.arange(corners).reshape(-1, 3), process=False)
    for suffix in ("las", "laz"):
        survey.write(folder / f"survey.{suffix}")
    for suffix in ("obj", "off", "stl"):
        mesh.export(folder / f"mesh.{suffix}")


def _depth_image(xyz: np.ndarray) -> Image.Image:
    """Millimetres, as a camera at the origin that looks along y sees them."""
    x, y, z = xyz[xyz[:, 1] > 0].T
    fx, fy, cx, cy = _INTRINSICS
    rows, columns = np.rint(cy - fy * z / y).clip(0, 479), np.rint(cx + fx * x / y).clip(0, 639)
    depth = np.zeros((480, 640), np.uint16)
    depth[rows.astype(int), columns.astype(int)] = np.rint(y * 1000)
    return Image.fromarray(depth)


def _reader_row(bench: Bench, path: Path) -> Row:
    points, size = len(_OPTIONS.read(path)), path.stat().st_size
    seconds = bench.median(_OPTIONS.read, path)
    return {
        "file": f"`{path.name}`",
        "points": f"{points:,}",
        "MB": number(size / 1e6),
        "time": duration(seconds),
        "million points/s": number(points / seconds / 1e6),
    }


def _prepare_row(path: Path) -> Row:
    source, output = (path.parent / f"{path.stem}_{part}" for part in ("copies", "shards"))
    source.mkdir()
    for copy in range(_PREPARED_FILES):
        (source / f"{copy:04}{path.suffix}").hardlink_to(path)
    options = ("--intrinsics", *_INTRINSICS, "--depth-scale", _OPTIONS.depth_scale)
    finished = run_python("-m", "training.prepare", source, "--output", output, *options)
    return {
        "file": f"`{path.name}`",
        "time": duration(finished.seconds),
        "scans/s": number(_PREPARED_FILES / finished.seconds),
        "MB stored per scan": number(
            sum(p.stat().st_size for p in output.rglob("*")) / _PREPARED_FILES / 1e6
        ),
        "peak memory": memory(finished.peak_bytes),
    }
