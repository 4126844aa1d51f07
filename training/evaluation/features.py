"""Frozen features of labelled scans, through the public API with its default settings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from depthcontrast_hub import DepthContrastEncoder, PointCloud
from depthcontrast_hub.cloud import ROTATION_TO_Z_UP
from depthcontrast_hub.errors import InputError

from .labelled import LabelledScan, LabelledSet


class Examples(NamedTuple):
    """Features (N, D), their labels (N,), and whether the encoder saw each (N,); unseen rows are zero."""

    features: Tensor
    labels: Tensor
    seen: Tensor


def extract_examples(
    encoder: DepthContrastEncoder,
    labelled: LabelledSet,
    scans: np.ndarray,
    *,
    points_per_scan: int,
    layers: tuple[str, ...] | None,
    seed: int,
    random_headings: bool,
) -> Examples:
    """One row per scan, or per sampled labelled point. The sample does not depend on the encoder."""
    progress = tqdm(scans.tolist(), desc="features", unit="scan", leave=False, disable=None)
    fit = labelled.inputs.fit_unit_sphere
    encoder.runner(layers)  # Unknown layers are refused before any scan is read.

    def read_scan(scan: int) -> LabelledScan:
        cloud, labels = labelled[scan]
        if random_headings:
            cloud = rotate_about_up_axis(cloud, np.random.default_rng((seed, scan, 1)).uniform(-np.pi, np.pi))
        return LabelledScan(cloud, labels)

    if labelled.scan_classes is not None:
        clouds = (read_scan(scan).cloud for scan in progress)
        with labelled.naming(encoder.config, scans):
            features = encoder.embed(clouds, layers=layers, fit_unit_sphere=fit)
        labels = torch.from_numpy(labelled.scan_classes[scans])
        return Examples(features, labels, torch.ones_like(labels, dtype=torch.bool))

    def sampled() -> Iterator[Examples]:
        for scan in progress:
            cloud, labels = read_scan(scan)
            candidates = np.flatnonzero((labels >= 0) & cloud.valid)
            if len(candidates):
                rows = np.random.default_rng((seed, scan)).permutation(candidates)[:points_per_scan]
                with labelled.naming(encoder.config, [scan]):
                    result = encoder.extract_features(cloud, layers=layers, fit_unit_sphere=fit)
                yield Examples(result.per_point(rows), torch.from_numpy(labels[rows]), result.valid[rows])

    if not (parts := list(sampled())):
        raise InputError(f"a split of {labelled.name} holds no labelled point")
    return join(parts)


def rotate_about_up_axis(cloud: PointCloud, angle: float) -> PointCloud:
    """The cloud rotated anticlockwise by `angle` radians about the vertical line through its origin."""
    to_z_up, cos, sin = np.array(ROTATION_TO_Z_UP[cloud.up]), np.cos(angle), np.sin(angle)
    rotation = to_z_up.T @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ to_z_up
    return replace(cloud, xyz=np.einsum("nj,ij->ni", cloud.xyz, rotation.astype(cloud.xyz.dtype)))


def join(parts: list[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*parts, strict=True)))
