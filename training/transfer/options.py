"""The options that `training.finetune` and `training.label_efficiency` share."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from ..evaluation.labelled import LabelledSet, Splits
from ..evaluation.sources import LabelledSource
from ..loop import RunOptions
from .settings import Setup


@dataclass(frozen=True, kw_only=True)
class TransferOptions:
    source: tyro.conf.OmitArgPrefixes[LabelledSource]
    output: Path
    """The folder to work in. The same command run again resumes."""
    max_scans: int | None = None
    """Use a fixed subset: this many training scans, the validation slice included, and as many test scans."""
    setup: tyro.conf.OmitArgPrefixes[Setup] = field(default_factory=Setup)
    running: tyro.conf.OmitArgPrefixes[RunOptions] = field(default_factory=RunOptions)

    def open(self) -> tuple[LabelledSet, Splits]:
        labelled = self.source.open()
        return labelled, labelled.subset(self.max_scans, seed=0)
