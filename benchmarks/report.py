"""Markdown tables, and the units in their cells."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from depthcontrast_hub import __version__

Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    """Rows map column names to cells, and may leave columns out."""

    title: str
    note: str
    rows: list[Row]

    def __str__(self) -> str:
        columns = list({column: None for row in self.rows for column in row})
        cells = [[row.get(column, "") for column in columns] for row in self.rows]
        lines = (f"| {' | '.join(line)} |" for line in (columns, ["---"] * len(columns), *cells))
        return "\n".join([f"### {self.title}", "", self.note, "", *lines])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def memory(size: float) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def machine_line(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{model[1] if model else platform.machine()}, threads: {torch.get_num_threads()}"
    packages = ["torch", "numpy", "numba"]
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)}; {hardware}"
        packages.append("triton")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{hardware}. depthcontrast-hub {__version__}, Python {platform.python_version()}, {versions}."
