"""Other packages from PyPI that do the same work, on the same input in the same run."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depthcontrast_hub import VoxelBatch
from depthcontrast_hub.models.lidar_unet import LidarUNet
from depthcontrast_hub.models.point_network import PointNetwork
from depthcontrast_hub.models.sparse_unet import SHAPES
from depthcontrast_hub.ops.sampling import farthest_point_sample
from training.calibration import calibrate_batch_norm

from .bench import Bench
from .forward import batch_size
from .report import Row, Table, duration, number

# Names an older interpreter that has spconv, which has no wheel for this one.
PEER_PYTHON = "DEPTHCONTRAST_PEER_PYTHON"

_COARSEST_CELL = 16


def tables(bench: Bench) -> Iterator[Table]:
    yield Table(
        "Farthest point sampling against peers",
        "The first level's sampling. Every peer is asked to start at point 0. The k-d buckets start at "
        "another point all the same, and so give other samples.",
        [
            row
            for name in bench.wanted(("pointnet2_1x", "pointnet2_msg"))
            for row in _sampling_rows(bench, name)
        ],
    )
    yield Table(
        "Sparse U-Nets against peers",
        "The same weights and voxels, with neighbour maps included. The difference is the largest in the "
        "output, over the largest value. Both sides use one thread, "
        "because spconv's CPU results are wrong with more.",
        [row for name in bench.wanted(("sparse_unet", "lidar_unet")) for row in _unet_rows(bench, name)],
    )


def _installed(package: str) -> bool:
    return find_spec(package.replace("-", "_")) is not None


def _sizes(bench: Bench, architecture: str) -> list[int]:
    return [1, batch_size(bench, architecture)] if bench.on_gpu else [1]


def _comparison(peer: str, ours: float, theirs: float) -> Row:
    return {
        "peer": peer,
        "ours": duration(ours),
        "theirs": duration(theirs),
        "speed-up": number(theirs / ours),
    }


def _samplers(package: str, xyz: Tensor, count: int) -> dict[str, Callable[[], Tensor | np.ndarray]]:
    """A package's sampling calls, by the words that tell them apart."""
    if package == "torch-fps":
        sample = import_module("torch_fps").farthest_point_sampling
        mask = torch.ones_like(xyz[..., 0], dtype=torch.bool)
        return {"": partial(sample, xyz, mask, count, random_start=False, validate=False, assume_finite=True)}
    fpsample, points = import_module("fpsample"), xyz[0].numpy()
    return {
        ", plain": partial(fpsample.fps_sampling, points, count, start_idx=0),
        ", k-d buckets": partial(fpsample.bucket_fps_kdline_sampling, points, count, h=7, start_idx=0),
    }


def _sampling_rows(bench: Bench, architecture: str) -> Iterator[Row]:
    encoder = bench.encoder(architecture)
    assert isinstance(encoder.network, PointNetwork)
    count = encoder.network.geometry.centres[0]
    for size in _sizes(bench, architecture):
        xyz = torch.as_tensor(bench.scans.reference_batch(encoder, size))[..., :3].contiguous()
        work = {"scans": str(size), "samples": f"{count:,} of {xyz.shape[1]:,}"}
        ours = bench.median(farthest_point_sample, xyz, count)
        expected = set(farthest_point_sample(xyz, count)[0].tolist())
        for package in ("torch-fps",) if bench.on_gpu else ("fpsample", "torch-fps"):
            if not _installed(package):
                yield {**work, "peer": f"{package} is not installed"}
                continue
            for name, sample in _samplers(package, xyz, count).items():
                shared = expected.intersection(sample().reshape(size, -1)[0].tolist())
                cells = _comparison(f"{package} {version(package)}{name}", ours, bench.median(sample))
                yield {**work, **cells, "same samples": f"{len(shared) / len(expected):.0%}"}


def _unet_rows(bench: Bench, architecture: str) -> Iterator[Row]:
    package, work = "spconv-triton" if bench.on_gpu else "spconv", {"network": f"`{architecture}`"}
    python = sys.executable if _installed(package) else None if bench.on_gpu else os.environ.get(PEER_PYTHON)
    if not python:
        yield {**work, "peer": f"{package} is not installed"}
        return
    encoder = bench.reference_encoder(architecture)
    # Random weights would otherwise give features too small to compare in 16 bits.
    calibrate_batch_norm(encoder.network, [bench.scans.reference_batch(encoder, 1)])
    encoder.eval()
    default_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for size in _sizes(bench, architecture):
            batch = bench.scans.reference_batch(encoder, size)
            assert isinstance(batch, VoxelBatch)
            result = run_spconv(python, package, encoder.network, batch, seconds=bench.seconds)
            expected = bench.forward(encoder, batch).features.float()
            difference = (result["features"].to(expected) - expected).abs().max() / expected.abs().max()
            times = bench.median(bench.forward, encoder, batch), result["seconds"]
            cells = _comparison(f"{package} {result['version']}", *times)
            yield {**work, "scans": str(size), **cells, "difference": f"{difference:.0e}"}
    finally:
        torch.set_num_threads(default_thread_count)


def run_spconv(
    python: str,
    package: str,
    network: torch.nn.Module,
    batch: VoxelBatch,
    *,
    seconds: float = 0,
    export: Path | None = None,
) -> dict[str, Any]:
    """The "features" (V, C), median "seconds" and "version" of a peer under the interpreter `python`.

    The weights are the network's, or those of an OpenPCDet `export`.
    """
    indices, layout = batch.coords[:, [0, 3, 2, 1]].int().contiguous(), None
    if isinstance(network, LidarUNet):
        grid = list(reversed(network.grid))
    else:
        shape = SHAPES["sparse_unet"]
        layout = shape.stem, shape.widths, shape.blocks
        # spconv has no negative cells, and only a shift by whole coarsest cells keeps the features.
        indices[:, 1:] -= indices[:, 1:].amin(0) // _COARSEST_CELL * _COARSEST_CELL
        grid = ((indices[:, 1:].amax(0) // _COARSEST_CELL + 1) * _COARSEST_CELL).tolist()
    request = {
        "package": package,
        "layout": layout,
        "weights": str(export) if export else network.state_dict(),
        "features": batch.features,
        "indices": indices,
        "grid": grid,
        "seconds": seconds,
    }
    with TemporaryDirectory() as directory:
        request_path, result_path = Path(directory, "request.pt"), Path(directory, "result.pt")
        torch.save(request, request_path)
        command = [python, "-m", "benchmarks.spconv_process", str(request_path), str(result_path)]
        subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.__stderr__, check=True)
        return torch.load(result_path)
