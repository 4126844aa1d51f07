"""`python -m benchmarks`"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import tyro

from depthcontrast_hub.cli import one_line_errors
from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.inference import check_device

from . import files, forward, interfaces, peers, steps
from .bench import Bench
from .report import machine_line
from .scans import RealScans, SimulatedScans

Section = Literal["forward", "interfaces", "files", "training", "peers"]

_SECTIONS = {"forward": forward, "interfaces": interfaces, "files": files, "training": steps, "peers": peers}


def _test_data() -> Path | None:
    folder = os.environ.get("DEPTHCONTRAST_TEST_DATA")
    return Path(folder) if folder else None


@dataclass(frozen=True)
class Command:
    """Times the encoders, the readers and training, and prints Markdown tables."""

    device: Literal["cpu", "cuda"] = "cpu"
    data: Path | None = field(default_factory=_test_data)
    """Holds data/ and reference/. By default DEPTHCONTRAST_TEST_DATA, else simulated scans."""
    only: tuple[Section, ...] = get_args(Section)
    models: tuple[str, ...] = ()
    """Architectures, such as pointnet2_1x lidar_unet. By default each section has its own choice."""
    seconds: float = 0.7
    """Each call is repeated for this long. A slow one gets three runs, or five times as long."""

    def run(self) -> None:
        for name in self.models:
            architecture_config(name)
        if self.data and not all((self.data / part).is_dir() for part in ("data", "reference")):
            raise InputError(f"{self.data} must hold the folders data/ and reference/")
        scans = RealScans(self.data) if self.data else SimulatedScans()
        bench = Bench(check_device(self.device), scans, self.models, self.seconds)
        print(f"{machine_line(bench.device)} {scans.origin} Times are medians after a warm-up.", flush=True)
        for section in self.only:
            started = time.perf_counter()
            for table in _SECTIONS[section].tables(bench):
                if table.rows:
                    print(f"\n{table}", flush=True)
            print(f"({section} took {time.perf_counter() - started:.0f} s)", file=sys.stderr)


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        tyro.cli(Command, args=arguments, prog="python -m benchmarks").run()
