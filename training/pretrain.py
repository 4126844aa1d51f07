"""Pretrains encoders: `python -m training.pretrain --recipe NAME --output DIR [--data FOLDER ...]`."""

from __future__ import annotations

import argparse
import math
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro

from depthcontrast_hub import __version__
from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.io import ReadOptions

from .contrast.task import Pretraining
from .contrast.warm_start import warm_start
from .evaluation.online import online_probe
from .loop import train
from .recipes import RECIPES
from .run_folder import CHECKPOINT_FILE
from .scan_stream import ScanStream
from .settings import Recipe
from .shards import open_scans


@dataclass(frozen=True)
class Pretrain:
    """Pretrains encoders with the recipe that --recipe NAME picks. The same command run again resumes."""

    recipe: Annotated[Recipe, tyro.conf.arg(name="")]
    output: Path
    """The run's folder. The models are left in its point/ and voxel/."""
    data: tuple[Path, ...] = ()
    """Prepared folders, folders of scans, or .npy lists of paths, mixed in proportion to their size."""
    read: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)
    init_from: tuple[Path, ...] = ()
    """Earlier runs or model directories to take the encoders from. The schedule starts anew."""
    probe: Path | None = None
    """Labelled scans to probe on, every --evaluate-every steps and at the end."""
    probe_scans: int = 200
    license: str | None = None
    """The SPDX identifier to record with the weights."""

    def run(self, arguments: Sequence[str] = ()) -> bool:
        """Trains, and returns whether the last step was reached. `arguments` are recorded as the command."""
        sources = [open_scans(path, self.read) for path in self.data]
        recipe = _with_steps(self.recipe, sum(map(len, sources)))
        settings = _settings(recipe)
        data = [{"scans": len(source), "fingerprint": source.fingerprint} for source in sources]
        provenance: dict[str, Any] = {
            "command": self._command(arguments),
            "recipe": {**settings, **asdict(recipe.schedule)},
            "data": [{"name": path.name, **facts} for path, facts in zip(self.data, data, strict=True)]
            or "simulated",
            "code": _code_version(),
        }

        def build_task() -> Pretraining:
            probe = online_probe(self.probe, self.probe_scans) if self.probe else None
            task = Pretraining(ScanStream(recipe, sources), provenance, self.license, probe)
            if self.init_from and not (self.output / CHECKPOINT_FILE).exists():
                provenance["started_from"] = warm_start(task.objective, self.init_from, self.license)
            return task

        identity = {**settings, "data": data, "init_from": [folder.name for folder in self.init_from]}
        return train(build_task, recipe.schedule, recipe.run, self.output, identity)

    def _command(self, arguments: Sequence[str]) -> str:
        """The command with each absolute path cut to its last part, since model folders get published."""
        words = [
            word
            for argument in arguments
            for word in (argument.split("=", 1) if argument.startswith("--") else [argument])
        ]
        return shlex.join(
            [
                "python",
                "-m",
                "training.pretrain",
                *(Path(w).name if Path(w).is_absolute() else w for w in words),
            ]
        )


def _with_steps(recipe: Recipe, scans: int) -> Recipe:
    """Turns a recipe's epochs into steps, unless steps are given."""
    if recipe.schedule.steps or not recipe.epochs:
        return replace(recipe, epochs=None)
    if not scans or recipe.simulated_share == 1:
        raise InputError(
            "this recipe counts epochs over --data; give --data, or --steps to use simulated scans"
        )
    per_epoch = math.ceil(scans / (1 - recipe.simulated_share) / recipe.schedule.batch_size)
    return replace(
        recipe, schedule=replace(recipe.schedule, steps=recipe.epochs * per_epoch, decay_every=per_epoch)
    )


def _settings(recipe: Recipe) -> dict[str, Any]:
    left_out = {"run", "schedule", "point", "voxel"} - set(recipe.trained)
    return {name: value for name, value in asdict(recipe).items() if name not in left_out}


def _code_version() -> dict[str, str]:
    version = {"depthcontrast-hub": __version__, "torch": str(torch.__version__)}
    checkout = Path(__file__).parents[1]
    if (checkout / ".git").exists() and shutil.which("git"):
        described = subprocess.run(
            ["git", "describe", "--always", "--dirty"], cwd=checkout, capture_output=True, text=True
        )
        version["commit"] = described.stdout.strip()
    return version


def parse(arguments: Sequence[str]) -> Pretrain:
    """Reads --recipe first, because its fields are the defaults of the other options."""
    chooser = argparse.ArgumentParser("python -m training.pretrain", add_help=False, allow_abbrev=False)
    wants_help = bool({"-h", "--help"} & set(arguments))
    chooser.add_argument("--recipe", choices=RECIPES, required=not wants_help, default="smoke")
    chosen, rest = chooser.parse_known_args(arguments)
    recipe = RECIPES[chosen.recipe]()
    if any(word.partition("=")[0] == "--epochs" for word in rest):
        recipe = replace(recipe, schedule=replace(recipe.schedule, steps=0))  # Its own steps would win.
    return parse_options(
        Pretrain,
        rest,
        default=Pretrain(recipe, output=tyro.MISSING),
        prog=f"{chooser.prog} --recipe {chosen.recipe}",
        description=f"{Pretrain.__doc__} Recipes: {', '.join(RECIPES)}.",
    )


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        parse(arguments).run(arguments)


if __name__ == "__main__":
    run_process(main)
