"""What the shipped weights do, as opposed to their architectures."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.hub.registry import BUNDLED_FOLDER, MODELS, Bundled
from training.calibration import calibrate_batch_norm
from training.evaluation.baseline import random_encoder
from training.simulator import room_scan, street_scan

BUNDLED = [name for name, entry in MODELS.items() if isinstance(entry, Bundled)]


@pytest.mark.parametrize("name", BUNDLED)
def test_the_card_describes_these_very_weights(name):
    cards = Path(__file__).parents[2] / "model_cards"
    card, config = (cards / f"{name}.md").read_text(), DepthContrastEncoder.from_pretrained(name).config
    assert hashlib.sha256((BUNDLED_FOLDER / name / "model.safetensors").read_bytes()).hexdigest() in card
    assert config.provenance["command"] in card
    assert config.provenance["data"] == "simulated"


@pytest.mark.parametrize("name", ["pointnet2_msg_sim", "lidar_unet_sim"])
def test_lidar_models_see_behind_the_sensor(name):
    sweep = street_scan(np.random.default_rng(0), beams=16)
    result = DepthContrastEncoder.from_pretrained(name).extract_features(sweep)
    behind = result.per_point(sweep.xyz[:, 0] < -10)
    assert result.valid.all()
    assert result.xyz[:, 0].min() < -10
    assert behind.std(0).mean() > 0.01


def places_found_again(encoder, first, second):
    """The share of points whose features, in a moved copy of the scan, are most like their own."""
    rows = np.arange(0, len(first), len(first) // 300)
    here, there = (encoder.extract_features(cloud).per_point(rows) for cloud in (first, second))
    mean, spread = here.mean(0), here.std(0) + 1e-6
    nearest = torch.cdist((here - mean) / spread, (there - mean) / spread).argmin(1)
    return (nearest == torch.arange(len(rows))).float().mean()


@pytest.mark.parametrize("name", BUNDLED)
def test_features_survive_a_turn_better_than_random_ones(name):
    encoder, rng = DepthContrastEncoder.from_pretrained(name), np.random.default_rng(0)
    scan = (
        street_scan(rng, sector=120, beams=64)
        if encoder.config.is_lidar
        else room_scan(rng, 20_000, cameras=1)
    )
    scan = replace(scan, rgb=None, intensity=None)
    cos, sin = np.cos(0.4), np.sin(0.4)
    turned = replace(scan, xyz=scan.xyz @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))
    random = random_encoder(encoder.config, seed=0)
    calibrate_batch_norm(random.network, [random.preprocess([scan])])
    assert places_found_again(encoder, scan, turned) > places_found_again(random, scan, turned) + 0.1
