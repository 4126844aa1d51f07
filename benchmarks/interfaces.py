"""Whole calls, as a user makes them: from Python and from the shell, on small and large scans."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from depthcontrast_hub.config import ARCHITECTURES

from . import targets
from .bench import BUNDLED, Bench
from .processes import Finished, isolated, peak_bytes, run_python
from .report import Row, Table, duration, memory, number
from .scans import upright, write_npz

_ROOMS = (4, 16, 64)
_FOLDER_SCANS = 8
_TIME_IMPORTS = """
from time import perf_counter as now
start = now(); import torch; middle = now(); import depthcontrast_hub; print(middle - start, now() - middle)
"""


def tables(bench: Bench) -> Iterator[Table]:
    models = list(bench.models or BUNDLED)
    yield Table(
        "Python calls",
        "On scans in memory: a 256x192 and a 640x480 depth frame, or a 32-beam and a 64-beam sweep. On the "
        f"640x480 frame, `extract_features` is to take at most {targets.EXTRACT_OVER_FORWARD} times the bare "
        "network. `embed` is given eight other frames or sweeps.",
        [row for model in models for row in _call_rows(bench, model)],
    )
    tiled = _one_of_each_branch([model for model in models if ARCHITECTURES[model].tile_size])
    yield Table(
        "Large scenes",
        "One `extract_features` on copies of a room in a row, in a process of its own. Time per room is to "
        "stay level, and so is the process's peak resident memory beyond its input and output. The output is "
        "every array of the result, with the copy of the positions that it keeps for `per_point`.",
        [isolated(_scene_row, bench, model, rooms) for model in tiled for rooms in _ROOMS],
    )
    # On a CPU, the networks of one branch share their kernels.
    cold = models if bench.on_gpu else _one_of_each_branch(models)
    yield Table(
        "Command line",
        "One whole `depthcontrast extract` process, from Python's start to the written file. The cold start "
        "is the run on one scan with empty numba and Triton caches; on an H100 its target is "
        f"{targets.H100_COLD_START_SECONDS} s. Peak memory is resident memory, for the folder.",
        [_command_row(bench, model, model in cold) for model in models],
    )
    yield Table("Import", "In a new interpreter.", [_import_row()])


def _one_of_each_branch(models: list[str]) -> list[str]:
    return list({ARCHITECTURES[model].branch: model for model in reversed(models)}.values())


def _call_rows(bench: Bench, architecture: str) -> Iterator[Row]:
    encoder, lidar = bench.encoder(architecture), ARCHITECTURES[architecture].is_lidar
    for cloud, is_large in ((bench.scans.small(lidar), False), (bench.scans.large(lidar), True)):
        bare, whole = bench.medians(
            partial(bench.forward, encoder, encoder.preprocess([cloud])),
            partial(encoder.extract_features, cloud),
        )
        per_point = bench.median(lambda scan: encoder.extract_features(scan).per_point(), cloud)
        row = {
            "network": f"`{architecture}`",
            "points": f"{len(cloud):,}",
            "bare network": duration(bare),
            "`extract_features`": duration(whole),
            "ratio": number(whole / bare),
            "with `per_point`": duration(per_point),
        }
        if is_large:
            clouds = bench.scans.several(lidar)
            row["`embed`, scans/s"] = number(len(clouds) / bench.median(encoder.embed, clouds))
        yield row


def _scene_row(bench: Bench, architecture: str, rooms: int) -> Row:
    encoder, room = bench.encoder(architecture), bench.scans.room().xyz
    shifts = np.zeros((rooms, 1, 3), room.dtype)
    shifts[:, 0, 0] = np.arange(rooms) * np.ptp(room[:, 0])
    scene = (room + shifts).reshape(-1, 3)
    encoder.extract_features(scene[: 2 * len(room)], progress=False)  # Compiles the kernels of tiling.
    results = []
    seconds = bench.once(lambda: results.append(encoder.extract_features(scene, progress=False)))
    peak = peak_bytes(torch.device("cpu"))
    held = scene.nbytes + _array_bytes(results[0]) + _array_bytes(results[0]._lookup)
    return {
        "network": f"`{architecture}`",
        "rooms": str(rooms),
        "points": f"{len(scene):,}",
        "time": duration(seconds),
        "per room": duration(seconds / rooms),
        "peak memory": memory(peak),
        "beyond input and output": memory(peak - held),
        **({"peak GPU memory": memory(peak_bytes(bench.device))} if bench.on_gpu else {}),
    }


def _array_bytes(holder: object) -> int:
    return sum(part.nbytes for part in vars(holder).values() if isinstance(part, np.ndarray | torch.Tensor))


def _command_row(bench: Bench, architecture: str, cold: bool) -> Row:
    lidar = ARCHITECTURES[architecture].is_lidar
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model = bench.encoder(architecture).save_pretrained(folder / "model")
        scan = write_npz(folder / "scan.npz", upright(bench.scans.large(lidar)))
        count = _FOLDER_SCANS * (16 if bench.on_gpu else 1)
        scans = bench.scans.write_folder(folder / "scans", lidar, count)

        def extract(source: Path, output: str, **variables: str) -> Finished:
            options = ("--model", model, "--device", bench.device.type, "--output", folder / output)
            return run_python("-m", "depthcontrast_hub", "extract", source, *options, variables=variables)

        many = extract(scans, "many")
        row = {
            "network": f"`{architecture}`",
            "one large scan": duration(extract(scan, "one").seconds),
            f"a folder of {count}": duration(many.seconds),
            "peak memory": memory(many.peak_bytes),
        }
        if cold:
            caches = {f"{name}_CACHE_DIR": str(folder / name) for name in ("NUMBA", "TRITON")}
            row["cold start"] = duration(extract(scan, "cold", **caches).seconds)
    return row


def _import_row() -> Row:
    runs = [map(float, run_python("-c", _TIME_IMPORTS).output.split()) for _ in range(3)]
    of_torch, added = map(statistics.median, zip(*runs, strict=True))
    return {
        "torch": duration(of_torch),
        "`depthcontrast_hub` adds": duration(added),
        "target": duration(targets.IMPORT_SECONDS),
    }
