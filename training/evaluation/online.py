"""A cheap probe to watch while pretraining."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from depthcontrast_hub import DepthContrastEncoder

from .protocol import Probe, Protocol
from .sources import LabelledSource


def online_probe(data: Path, max_scans: int) -> Callable[[DepthContrastEncoder], dict[str, float]]:
    """Opens `data`, and returns a function that scores an encoder on its validation slice.

    The scores are named "linear_miou" and "nearest_miou", or "..._accuracy" for classification. The function
    changes neither the encoder nor the global random state.
    """
    labelled = LabelledSource(data).open()
    probe = Probe(labelled, Protocol(split="validation", max_scans=max_scans))

    def measure(encoder: DepthContrastEncoder) -> dict[str, float]:
        metric = labelled.metric
        return {f"{name}_{metric}": found[metric] for name, found in probe(encoder).items()}

    return measure
