"""Trains and probes the five bundled models: `python -m training.zoo --output DIR --benchmarks DIR`."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.errors import InputError

from . import pretrain, probe


class Run(NamedTuple):
    """A recipe, its starting runs or models, the model that each format becomes, and its GPU budget."""

    recipe: str
    starts: tuple[str, ...]
    models: dict[str, str]
    on_gpu: str


_GPU = "--batch-size 128 --micro-batch 128 --loss.queue 16384 --loss.anchors 64"
_GPU_SCENES = f"{_GPU} --point.views.points 4096"
_GPU_INDOOR = (
    f"{_GPU_SCENES} --point.centres 1024 512 256 128 --point.neighbours 32 32 16 16 --simulator.rays 12288"
)
_GPU_LIDAR = f"{_GPU_SCENES} --point.centres 1024 256 64 16 --simulator.sector 90 --voxel.views.points 16384"

RUNS = (
    Run("sim_point", (), {}, f"{_GPU_INDOOR} --steps 1500"),
    Run("sim_joint", ("sim_point",), {}, f"{_GPU_INDOOR} --steps 800"),
    Run("sim_mixed", ("sim_joint",), {"point": "pointnet2_1x_sim"}, f"{_GPU_INDOOR} --steps 3000"),
    Run("sim_objects", ("sim_joint",), {}, f"{_GPU} --steps 1500"),
    Run("sim_rooms", ("sim_joint",), {}, f"{_GPU_INDOOR} --steps 1500"),
    Run("sim_voxels", ("sim_rooms",), {}, f"{_GPU_INDOOR} --steps 2500"),
    Run(
        "sim_whole_rooms",
        ("sim_voxels/voxel",),
        {"voxel": "sparse_unet_small_sim"},
        "--batch-size 48 --micro-batch 48",
    ),
    Run(
        "sim_wide",
        ("sim_mixed", "sim_objects", "sim_rooms"),
        {"point": "pointnet2_3x_sim"},
        f"{_GPU_INDOOR} --steps 1500",
    ),
    Run("sim_lidar", (), {}, f"{_GPU_LIDAR} --steps 1500"),
    Run("sim_msg", ("sim_lidar",), {"point": "pointnet2_msg_sim"}, f"{_GPU_LIDAR} --steps 2000"),
    Run("sim_streets", ("sim_lidar",), {}, f"{_GPU_LIDAR} --steps 1500"),
    Run("sim_sweeps", ("sim_streets", "sim_msg"), {"voxel": "lidar_unet_sim"}, f"{_GPU_LIDAR} --steps 1500"),
)

_SWEEPS = {"semantickitti": [], "semantickitti_without_intensity": ["--without-intensity"]}
_BENCHMARK_FILES = {"s3dis": "s3dis_rooms.npz"}

# For each model, the name and the options of each probe. A name starts with its benchmark file's.
PROBES: dict[str, dict[str, list[str]]] = {
    "pointnet2_1x_sim": {"nyuv2": [], "modelnet40": [], "modelnet40_subset": ["--max-scans", "1000"]},
    "pointnet2_3x_sim": {"nyuv2": [], "modelnet40_subset": ["--max-scans", "1000"]},
    "sparse_unet_small_sim": {
        "nyuv2": [],
        "nyuv2_random_headings": ["--random-headings", "scored"],
        "s3dis": ["--random-headings", "all"],
    },
    "pointnet2_msg_sim": _SWEEPS,
    "lidar_unet_sim": _SWEEPS,
}


@dataclass(frozen=True)
class Zoo:
    """Leaves float16 models in OUTPUT/models, and their scores in OUTPUT/scores. Run it again to go on."""

    output: Path
    benchmarks: Path | None = None
    """Holds nyuv2.npz, modelnet40.npz, semantickitti.npz and optionally s3dis_rooms.npz, for the probes."""
    device: Literal["cuda", "cpu"] = "cuda"
    """On a GPU, the runs have larger views and see more scans."""
    minutes: float | None = 8
    """Stop after this long. A probe that has begun is finished first."""

    def run(self) -> bool:
        """Returns whether all is done."""
        for name in ("nyuv2", "modelnet40", "semantickitti"):
            if self.benchmarks and not (self.benchmarks / f"{name}.npz").exists():
                raise InputError(f"{self.benchmarks} has no {name}.npz")
        deadline = time.monotonic() + 60 * (self.minutes or 1e9)
        for run in RUNS:
            if not self._is_trained(run):
                left, arguments = (deadline - time.monotonic()) / 60, self.pretraining(run)
                if left <= 0 or not pretrain.parse([*arguments, "--minutes", str(left)]).run(arguments):
                    return False
            for branch, name in run.models.items():
                encoder = DepthContrastEncoder.from_pretrained(self.output / run.recipe / branch)
                encoder.save_pretrained(self.output / "models" / name, dtype=torch.float16)
        for arguments in self.open_probes():
            if time.monotonic() > deadline:
                return False
            probe.main(arguments)
        return True

    def _is_trained(self, run: Run) -> bool:
        recipe = pretrain.parse(self.pretraining(run)).recipe
        folders = [self.output / run.recipe / branch for branch in recipe.trained]
        return all(
            folder.is_dir()
            and DepthContrastEncoder.from_pretrained(folder).config.provenance["steps"]
            == recipe.schedule.steps
            for folder in folders
        )

    def pretraining(self, run: Run) -> list[str]:
        start = ["--init-from", *(str(self.output / name) for name in run.starts)] if run.starts else []
        budget = run.on_gpu.split() if self.device == "cuda" else []
        place = [
            "--device",
            self.device,
            "--license",
            "Apache-2.0",
            "--output",
            str(self.output / run.recipe),
        ]
        return ["--recipe", run.recipe, *start, *budget, *place]

    def open_probes(self) -> Iterator[list[str]]:
        if self.benchmarks is None:
            return
        for model, probes in PROBES.items():
            for name, options in probes.items():
                data = self.benchmarks / _BENCHMARK_FILES.get(name, f"{name.split('_')[0]}.npz")
                scores = self.output / "scores" / f"{model}.{name}.json"
                if data.exists() and not scores.exists():
                    paths = ["--model", self.output / "models" / model, "--data", data, "--output", scores]
                    yield [*map(str, paths), "--device", self.device, *options]


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        done = parse_options(Zoo, arguments, "python -m training.zoo").run()
    print("All models are done." if done else "Out of time: run the same command to go on.")


if __name__ == "__main__":
    run_process(main)
