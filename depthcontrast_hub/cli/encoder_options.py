"""The options of every command that computes features."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from ..encoder import DepthContrastEncoder

DEFAULT_MODEL = "pointnet2_1x_sim"


@dataclass(frozen=True)
class EncoderOptions:
    """Which encoder to use, and how."""

    model: str = DEFAULT_MODEL
    """A name from `depthcontrast list`, a Hugging Face repository id, a URL, a folder or a .pth.tar."""
    layers: tuple[str, ...] | None = None
    """Stages to join, such as sa4 fp2. By default the model's own choice."""
    fit_unit_sphere: bool = False
    """Scale each scan to a radius of 1 m, for CAD objects that have no real size."""
    device: str = "cpu"
    """Such as cpu, cuda or cuda:1. Under torchrun, cuda gives each rank its own GPU."""
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    """Precision of the matrix products. By default float32 on a CPU and float16 on a GPU."""
    revision: str | None = None
    """An epoch such as ep300, or a repository's branch, tag or commit."""
    branch: Literal["point", "voxel"] | None = None
    """Which encoder to take from a source that holds two."""
    cache_dir: Path | None = None
    """Where downloads are kept, if not under HF_HOME."""
    lidar_input: Literal["xyzi", "xyz"] | None = None
    """The channels that an original lidar_unet file was trained on."""
    point_range: tuple[float, float, float, float, float, float] | None = None
    """x0 y0 z0 x1 y1 z1 in metres: the range of a lidar_unet."""

    def load(self) -> DepthContrastEncoder:
        return DepthContrastEncoder.from_pretrained(
            self.model,
            device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if self.device == "cuda" else self.device,
            dtype=getattr(torch, self.dtype) if self.dtype else None,
            branch=self.branch,
            revision=self.revision,
            cache_dir=self.cache_dir,
            lidar_input=self.lidar_input,
            point_range=self.point_range,
        )
