"""This project's targets, and the peers' figures that they were set against. None is measured by a run.

The H100 figures were recorded beforehand, on one H100 80GB with torch 2.11. "original" is the DepthContrast
authors' code with its CUDA extensions, at its best batch size.
"""

from typing import NamedTuple

H100_CREDIT = "The H100 columns are targets, and the peer's figures recorded beforehand on an H100 80GB."

# One scan's time on two CPU cores, over the floor at torch.mm's rate.
CPU_OVER_FLOOR = {
    "pointnet2_1x": 2.5,
    "pointnet2_3x": 1.3,
    "pointnet2_msg": 4.0,
    "sparse_unet": 1.25,
    "lidar_unet": 1.7,
}
EXTRACT_OVER_FORWARD = 1.5
IMPORT_SECONDS = 0.3
H100_COLD_START_SECONDS = 20
H100_AUGMENTATION_SHARE = 0.1
H100_TRAINING_MEMORY_SHARE = 1 / 3


class Inference(NamedTuple):
    """Each pair is (the peer's figure, the target)."""

    peer: str
    one_scan_ms: tuple[float, float]
    scans_per_second: tuple[float, float]


class Pretraining(NamedTuple):
    """At batch 32. The original's rate leaves out data loading, and with it augmentation."""

    original_scans_per_second: float
    target_scans_per_second: float
    original_gib: float


H100_INFERENCE = {
    "pointnet2_1x": Inference("original", (39, 5), (966, 9700)),
    "pointnet2_3x": Inference("original", (58, 6), (373, 3000)),
    "pointnet2_msg": Inference("original", (26, 9), (908, 4500)),
    "sparse_unet": Inference("spconv-triton 1.0", (22.2, 7), (32 / 0.0328, 32 / 0.016)),
    "lidar_unet": Inference("spconv-triton 1.0", (12.5, 4), (32 / 0.0157, 32 / 0.0078)),
}

H100_PRETRAINING = {
    "paper_point_1x": Pretraining(211, 1050, 20.8),
    "paper_point_3x": Pretraining(75, 375, 59.8),
    "paper_lidar": Pretraining(149, 750, 17.3),
}
