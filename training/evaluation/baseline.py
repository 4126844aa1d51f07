"""The fair baseline: the same architecture with random weights and calibrated BatchNorm statistics."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.config import EncoderConfig
from depthcontrast_hub.files import atomic_path
from depthcontrast_hub.models import build_network
from depthcontrast_hub.version import __version__

from ..calibration import calibrate_batch_norm
from .protocol import FORMAT_VERSION, Probe, Scores

_CALIBRATION_SCANS = 16
_CALIBRATION_BATCHES = 4


def random_encoder(config: EncoderConfig, seed: int) -> DepthContrastEncoder:
    """Seeded random weights with the preprocessing of `config`. The global generator is left as it was."""
    config = replace(config, license=None, provenance={})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return DepthContrastEncoder(config, build_network(config)).eval()


def baseline_scores(
    probe: Probe, config: EncoderConfig, device: torch.device, cache: Path | None
) -> dict[str, Scores]:
    """The probe's scores for random weights, which are kept in the folder `cache` if one is given."""
    encoder = random_encoder(config, probe.protocol.seed).to(device)
    path = cache / f"{_cache_key(probe, encoder)}.json" if cache else None
    if path and path.exists():
        return json.loads(path.read_bytes())
    scans = probe.labelled.draw(probe.splits.train, _CALIBRATION_SCANS, probe.protocol.seed)
    count = min(_CALIBRATION_BATCHES, len(scans))
    clouds = ([probe.labelled[scan].cloud for scan in scans[first::count]] for first in range(count))
    fit = probe.labelled.inputs.fit_unit_sphere
    batches = (encoder.preprocess(batch, fit_unit_sphere=fit) for batch in clouds)
    calibrate_batch_norm(encoder.network, batches)
    results = probe(encoder)
    if path:
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(results))
    return results


def _cache_key(probe: Probe, encoder: DepthContrastEncoder) -> str:
    labelled = probe.labelled
    data = (labelled.fingerprint, labelled.modified, labelled.inputs)
    versions = (FORMAT_VERSION, __version__, torch.__version__, np.__version__)
    # One scan's features also reveal a change of device, initialisation or preprocessing within a version.
    cloud, fit = labelled[probe.splits.train[0]].cloud, labelled.inputs.fit_unit_sphere
    features = encoder.embed([cloud], layers=probe.protocol.layers, fit_unit_sphere=fit)
    described = repr((versions, data, probe.protocol, encoder.config, features.tolist()))
    return hashlib.sha256(described.encode()).hexdigest()
