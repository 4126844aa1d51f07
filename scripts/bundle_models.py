"""Puts the models of a `training.zoo` folder into the package, with their cards.

python scripts/bundle_models.py ZOO_FOLDER [NAME ...]
"""

from __future__ import annotations

import hashlib
import json
import shutil
import sys
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.hub.registry import PARAMETERS
from training.progress import read_metrics
from training.zoo import PROBES, RUNS

ROOT = Path(__file__).parents[1]

_INDOOR = {
    "example": "room.ply",
    "use": (
        "Features of indoor depth frames, room scans and objects: for probing, search, few-label "
        "segmentation and fine-tuning."
    ),
    "data": (
        "Depth-camera views of generated, furnished rooms, with sensor noise and holes, and "
        "single generated objects."
    ),
    "benchmarks": "NYUv2 and ModelNet40",
    "limits": (
        "It has seen no outdoor scan. Training views were mirrored, tilted, and turned by at most "
        "29 degrees, so features change with a scan's heading."
    ),
}
_WHOLE_ROOMS = {
    **_INDOOR,
    "data": (
        "Generated, furnished rooms, as depth frames with sensor noise and holes and as whole rooms scanned "
        "from several stations, and a few single objects."
    ),
    "benchmarks": "NYUv2 and S3DIS",
    "limits": (
        "It has seen no outdoor scan. Its simulated doors, windows, columns, beams and boards were chosen "
        "knowing the classes of S3DIS, and the S3DIS score comes from five rooms, so it is noisy. "
        "The last run started from the float16 copy of `sim_voxels` that release 0.3.0 bundled."
    ),
}
_LIDAR = {
    "example": "sweep.bin",
    "use": (
        "Features of sweeps from a spinning LiDAR on a vehicle: for probing, search, few-label "
        "segmentation and fine-tuning."
    ),
    "data": (
        "Generated streets seen by LiDARs of 16 to 128 beams, 1.6 to 2 m above the road, with and "
        "without intensity."
    ),
    "benchmarks": "SemanticKITTI",
    "limits": (
        "It was measured on one sensor and six test sweeps, so rare classes make its mIoU noisy. "
        "It has seen no aerial or indoor scan."
    ),
}
_WITH_CATEGORIES = (
    "with the contrastive losses and the simulator's own categories, many of which are also classes of the "
    "benchmarks"
)
_POINTS = "Metres with z up; colour is ignored. The network reads 20,000 points a scan or tile."
_SWEEP = "Metres in the sensor's frame with z up, and intensity from 0 to 1 if there is any."
_FACTS = {
    "pointnet2_1x": ("PointNet++", _POINTS),
    "pointnet2_3x": (
        "PointNet++ at 3x width, grown from `pointnet2_1x_sim` and two of its siblings",
        _POINTS,
    ),
    "sparse_unet_small": (
        "A small sparse U-Net",
        (
            "Metres with z up, and colour if there is any. The network reads 5 cm voxels of 20,000 "
            "points a scan or tile."
        ),
    ),
    "pointnet2_msg": ("Multi-scale PointNet++", f"{_SWEEP} The network reads 16,384 points of a sweep."),
    "lidar_unet": (
        "The sparse U-Net of Part-A2",
        (
            f"{_SWEEP} The network reads every voxel within 128 m along x and y, from 16 m below the "
            "sensor to 32 m above. These weights ignore a voxel's absolute x and y. "
            "The random baseline below does not, which may account for part of the gain."
        ),
    ),
}
_TITLES = {
    "nyuv2": "NYUv2 40-class mIoU, geometry only",
    "nyuv2_random_headings": "The same, scored at random headings",
    "s3dis": "S3DIS 13-class mIoU, whole rooms at random headings, geometry only",
    "modelnet40": "ModelNet40 accuracy",
    "modelnet40_subset": "ModelNet40 accuracy, subset",
    "semantickitti": "SemanticKITTI mIoU",
    "semantickitti_without_intensity": "SemanticKITTI mIoU, no intensity",
}


def result_row(zoo: Path, name: str, probe: str) -> str:
    report = json.loads((zoo / "scores" / f"{name}.{probe}.json").read_text())
    scans, cells = report["scans"], []
    for kind in ("linear", "nearest"):
        ours, random = (round(report[side][kind][report["metric"]], 1) for side in ("pretrained", "random"))
        if kind == "linear" and ours <= random:
            sys.exit(f"{name} does not beat random weights on {probe}: {ours} against {random}")
        cells += [ours, random, f"{ours - random:+.1f}"]
    return table_row(_TITLES[probe], f"{scans['train'] + scans['validation']:,} / {scans['test']:,}", *cells)


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def lineage(provenance: dict[str, Any]) -> list[dict[str, Any]]:
    """The runs that led to a model, the earliest first."""
    earlier = (run for parent in provenance.get("started_from", ()) for run in lineage(parent))
    return [*{run["command"]: run for run in earlier}.values(), provenance]


def run_name(provenance: dict[str, Any]) -> str:
    words = provenance["command"].split()
    return words[words.index("--recipe") + 1]


def draw_losses(zoo: Path, runs: list[str], path: Path) -> None:
    figure = Figure((3.4 * len(runs) + 1, 2.8), layout="constrained")
    for axes, run in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
        steps, losses = np.array([(row["step"], row["loss"]) for row in read_metrics(zoo / run)]).T
        axes.plot(steps, losses, linewidth=0.8)
        axes.set(title=run, xlabel="step", ylabel="total loss")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=80, metadata={"Software": None})


def bundle(zoo: Path, name: str) -> None:
    folder = zoo / "models" / name
    config = DepthContrastEncoder.from_pretrained(folder).config
    runs = lineage(config.provenance)
    summary, conventions = _FACTS[config.architecture]
    has_whole_rooms = config.provenance["recipe"]["simulator"].get("whole_rooms")
    card = Template((ROOT / "scripts" / "card_template.md").read_text()).substitute(
        _LIDAR if config.is_lidar else _WHOLE_ROOMS if has_whole_rooms else _INDOOR,
        name=name,
        architecture=config.architecture,
        summary=summary,
        objective=_WITH_CATEGORIES
        if config.provenance["recipe"]["loss"].get("category")
        else "without labels",
        conventions=conventions,
        parameters=PARAMETERS[config.architecture],
        layers=", ".join(f"`{layer}`" for layer in config.layers),
        results="\n".join(result_row(zoo, name, probe) for probe in PROBES[name]),
        commands="\n".join(run["command"] for run in runs),
        runs="\n".join(
            table_row(
                run_name(run),
                f"{run['steps']:,}",
                f"{run['steps'] * run['recipe']['batch_size']:,}",
                ", ".join(run["hardware"]),
                round(run["seconds"] / 60),
            )
            for run in runs
        ),
        curve=run_name(runs[-1]),
        sha256=hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest(),
    )
    # A run that started from a released model has no metrics of the runs before it.
    local_runs = [name for name in map(run_name, runs) if read_metrics(zoo / name)]
    draw_losses(zoo, local_runs, ROOT / "model_cards" / "curves" / f"{run_name(runs[-1])}.png")
    (ROOT / "model_cards" / f"{name}.md").write_text(card)
    shutil.copytree(folder, ROOT / "depthcontrast_hub" / "weights" / name, dirs_exist_ok=True)


if __name__ == "__main__":
    for model in sys.argv[2:] or [name for run in RUNS for name in run.models.values()]:
        bundle(Path(sys.argv[1]), model)
