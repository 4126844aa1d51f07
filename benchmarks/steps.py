"""Pretraining and fine-tuning steps, each in a process of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from depthcontrast_hub import PointCloud, Predictor
from depthcontrast_hub.predictor_config import Inputs, PredictorConfig
from training.augmentation import Scans, draw_views
from training.contrast.task import Pretraining
from training.evaluation.labelled import LabelledScan, LabelledSet
from training.optimization import Stepper
from training.recipes import RECIPES
from training.scan_stream import ScanStream
from training.schedule import Schedule
from training.settings import Recipe
from training.shards import open_scans
from training.task import Task
from training.transfer.samples import Samples
from training.transfer.settings import DEFAULT_SCHEDULE, Rates, Setup
from training.transfer.task import FineTuning

from . import targets
from .bench import BUNDLED, Bench
from .processes import isolated, peak_bytes
from .report import Row, Table, duration, memory, number
from .scans import upright

_CPU_BATCH = 2
_DISTINCT_BATCHES = 4
_SHORT_RECIPES = ("sim_point", "sim_point_3x", "sim_joint", "sim_lidar", "sim_mixed")


def tables(bench: Bench) -> Iterator[Table]:
    note = (
        "A whole optimiser step on a loaded batch. Loading is one process's time for a batch; "
        "on a GPU, workers do it ahead. Peak memory is "
        f"{'that of tensors on the GPU' if bench.on_gpu else 'resident memory'}."
    )
    names = [*targets.H100_PRETRAINING, *_SHORT_RECIPES]
    recipes = {name: _recipe(bench, name) for name in names}
    yield Table(
        "Pretraining steps",
        f"{note} The step includes augmentation. The `paper` recipes train their point network, at the "
        "paper's sizes, on scan files; the `sim` recipes are unchanged, and simulate their scans."
        + (f" {targets.H100_CREDIT}" if bench.on_gpu else ""),
        [
            isolated(_pretraining_row, bench, name, recipe)
            for name, recipe in recipes.items()
            if bench.wanted(chosen.architecture for chosen in recipe.trained.values())
        ],
    )
    yield Table(
        "Fine-tuning steps",
        f"{note} The task is segmentation with the default settings, and every layer learns.",
        [isolated(_fine_tuning_row, bench, architecture) for architecture in bench.models or BUNDLED],
    )


def _recipe(bench: Bench, name: str) -> Recipe:
    recipe = RECIPES[name]()
    if name not in targets.H100_PRETRAINING:
        return recipe
    schedule = replace(recipe.schedule, steps=1000, batch_size=32 if bench.on_gpu else _CPU_BATCH)
    return replace(recipe, formats="point", schedule=schedule)


def _time_steps(bench: Bench, task: Task, schedule: Schedule) -> tuple[float, Any, Row]:
    """The seconds of a step, one of its batches, and the cells that describe it."""
    size, steps = schedule.batch_size, count()
    parts = [range(first, first + size) for first in range(0, _DISTINCT_BATCHES * size, size)]
    batches = [task.load(parts[0])]
    loading = bench.once(lambda: batches.extend(map(task.load, parts[1:]))) / len(parts[1:])
    stepper, stream = Stepper(task.to(bench.device).train(), schedule, bench.device), cycle(batches)

    def step() -> None:
        if stepper.step(next(steps), parts[:1], stream)["skipped"]:
            raise RuntimeError("a step was not finite, so its time leaves out the optimiser")

    seconds = bench.median(step)
    cells = {
        "batch": str(size),
        "products": "bf16" if schedule.uses_bf16(bench.device) else "float32",
        "step": duration(seconds),
        "scans/s": number(size / seconds),
        "loading": duration(loading),
        "peak memory": memory(peak_bytes(bench.device)),
    }
    return seconds, batches[0], cells


def _pretraining_row(bench: Bench, name: str, recipe: Recipe) -> Row:
    known = targets.H100_PRETRAINING.get(name)
    with TemporaryDirectory() as folder:
        sources = (
            [open_scans(bench.scans.write_folder(Path(folder) / "scans", recipe.is_lidar))] if known else []
        )
        seconds, batch, cells = _time_steps(
            bench, Pretraining(ScanStream(recipe, sources), {}), recipe.schedule
        )
    scans, formats = Scans(*(values.to(bench.device) for values in batch)), recipe.trained.values()
    augmenting = bench.median(
        draw_views, scans, [chosen.views for chosen in formats] * 2, recipe.loss.anchors
    )
    row = {
        "recipe": f"`{name}`",
        "networks": ", ".join(f"`{chosen.architecture}`" for chosen in formats),
        **cells,
        "augmentation": f"{augmenting / seconds:.0%}",
    }
    if bench.on_gpu and known:
        rates, gib = (known.original_scans_per_second, known.target_scans_per_second), known.original_gib
        row["H100 augmentation: target"] = f"{targets.H100_AUGMENTATION_SHARE:.0%}"
        row["H100 scans/s: original, target"] = "; ".join(map(number, rates))
        row["H100 GiB: original, target"] = f"{gib}, {gib * targets.H100_TRAINING_MEMORY_SHARE:.1f}"
    return row


class _Halves(LabelledSet):
    """Scans labelled by height, since a step's time does not depend on what the labels mean."""

    name = "halves"
    class_names = ("lower", "upper")
    inputs = Inputs(colour=True)

    def __init__(self, clouds: list[PointCloud]) -> None:
        self.scans = [
            LabelledScan(cloud, (cloud.xyz[:, 2] > np.nanmedian(cloud.xyz[:, 2])).astype(np.int64))
            for cloud in clouds
        ]

    def read(self, scan: int) -> LabelledScan:
        return self.scans[scan]


def _fine_tuning_row(bench: Bench, architecture: str) -> Row:
    encoder = bench.encoder(architecture)
    config = encoder.config
    labelled = _Halves([*map(upright, bench.scans.several(config.is_lidar))])
    encoder_rate, layer_decay, _ = Rates().resolved(from_scratch=False)
    task = FineTuning(
        Predictor(
            encoder, PredictorConfig(labelled.task, labelled.class_names, config.layers, labelled.inputs)
        ),
        Samples(labelled, np.arange(len(labelled.scans)), config, Setup(), seed=0),
        validation=None,
        encoder_rate=encoder_rate,
        layer_decay=layer_decay,
        head_steps=0,
    )
    schedule = DEFAULT_SCHEDULE if bench.on_gpu else replace(DEFAULT_SCHEDULE, batch_size=_CPU_BATCH)
    return {"network": f"`{architecture}`", **_time_steps(bench, task, schedule)[2]}
