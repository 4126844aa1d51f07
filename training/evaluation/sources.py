"""Opening a model and a labelled set from a command's options."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from depthcontrast_hub.cli.encoder_options import EncoderOptions
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.io import ReadOptions
from depthcontrast_hub.predictor_config import Inputs

from .benchmarks import open_benchmark
from .folder import LabelledFolder
from .labelled import LabelledSet


@dataclass(frozen=True)
class ModelSource(EncoderOptions):
    """Which model to load."""

    # The commands offer these themselves, or must leave them at their defaults.
    layers: tyro.conf.Suppress[None] = None
    fit_unit_sphere: tyro.conf.Suppress[bool] = False
    device: tyro.conf.Suppress[str] = "cpu"
    dtype: tyro.conf.Suppress[None] = None


@dataclass(frozen=True)
class LabelledSource:
    """Where the labelled scans are, and how they are read."""

    data: Path
    """A ModelNet40, NYUv2, SemanticKITTI or S3DIS .npz file, or a labelled folder."""
    with_colour: tyro.conf.FlagCreatePairsOff[bool] = False
    """Give the encoder the scans' colour."""
    without_intensity: tyro.conf.FlagCreatePairsOff[bool] = False
    """Hide the scans' intensity from the encoder."""
    fit_unit_sphere: tyro.conf.FlagCreatePairsOff[bool] = False
    """Scale each scan to a radius of 1 m, for objects that have no real size."""
    reader: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def open(self) -> LabelledSet:
        labelled: LabelledSet
        colour = self.with_colour or self.reader.colour is not None
        if self.data.is_dir():
            labelled = LabelledFolder(self.data, self.reader)
        else:
            labelled = open_benchmark(self.data, colour)
        for name, scans in vars(labelled.splits).items():
            if not len(scans):
                raise InputError(f"{self.data} has too few scans: none is left for the {name} split")
        labelled.inputs = Inputs(colour, not self.without_intensity, self.fit_unit_sphere)
        return labelled
