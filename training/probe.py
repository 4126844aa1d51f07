"""Measures frozen features beside random ones: `python -m training.probe --model NAME --data PATH`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import tyro

from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.files import atomic_path

from .evaluation.baseline import baseline_scores
from .evaluation.metrics import TITLES
from .evaluation.protocol import FORMAT_VERSION, Probe, Protocol
from .evaluation.sources import LabelledSource, ModelSource

_CACHE_FOLDER = ".probe-baselines"


@dataclass(frozen=True)
class Command:
    """Fits linear and nearest-neighbour probes to a model's frozen features, beside a random baseline."""

    source: tyro.conf.OmitArgPrefixes[LabelledSource]
    probed: tyro.conf.OmitArgPrefixes[ModelSource] = field(default_factory=ModelSource)
    device: str = "cpu"
    """Such as cpu or cuda."""
    protocol: tyro.conf.OmitArgPrefixes[Protocol] = field(default_factory=Protocol)
    output: Path | None = None
    """A .json file for the scores. The baseline's are cached beside it."""

    def run(self) -> dict[str, Any]:
        if self.output and (self.output.suffix != ".json" or self.output.is_dir()):
            raise InputError(f"--output must be a .json file, not {self.output}")
        encoder = replace(self.probed, device=self.device).load()
        labelled = self.source.open()
        probe = Probe(labelled, self.protocol)
        cache = self.output.parent / _CACHE_FOLDER if self.output else None
        if cache:
            cache.mkdir(parents=True, exist_ok=True)
        used = ("train", "validation", self.protocol.split)
        report = {
            "format_version": FORMAT_VERSION,
            "model": self.probed.model,
            "architecture": encoder.config.architecture,
            "data": labelled.name,
            "task": labelled.task,
            "metric": labelled.metric,
            **asdict(labelled.inputs),
            **asdict(self.protocol),
            "layers": self.protocol.layers or encoder.config.layers,
            "scans": {name: len(getattr(probe.splits, name)) for name in used},
            "points_per_scan": probe.points_per_scan if labelled.task == "segmentation" else None,
            "pretrained": probe(encoder),
            "random": baseline_scores(probe, encoder.config, encoder.device, cache),
        }
        print(_table(report))
        if self.output:
            with atomic_path(self.output) as partial:
                partial.write_text(json.dumps(report, indent=2) + "\n")
        return report


def _table(report: dict[str, Any]) -> str:
    scans = ", ".join(f"{count} {name}" for name, count in report["scans"].items())
    lines = [
        f"{report['model']} on the {report['split']} split of {report['data']} (scans: {scans})",
        f"{'probe':<9}{'weights':<12}" + "".join(f"{title:>16}" for title in TITLES.values()),
    ]
    for probe, pretrained in report["pretrained"].items():
        random = report["random"][probe]
        for weights, cells in (
            ("pretrained", [f"{pretrained[key]:16.1f}" for key in TITLES]),
            ("random", [f"{random[key]:16.1f}" for key in TITLES]),
            ("gain", [f"{pretrained[key] - random[key]:+16.1f}" for key in TITLES]),
        ):
            lines.append(f"{probe:<9}{weights:<12}{''.join(cells)}")
    return "\n".join(lines)


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        parse_options(Command, arguments, "python -m training.probe").run()


if __name__ == "__main__":
    run_process(main)
