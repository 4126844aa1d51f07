"""The layout of the published DepthContrast checkpoints, which the authors' detector forks read."""

from ..config import EncoderConfig
from ..hub.original_layout import to_original
from .target import INDOOR_POINT_NETWORKS, Converted, Target, Weights


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    # The segmentation fork reads the voxel network of a joint run.
    trained = 2 if config.architecture == "sparse_unet" else 0
    trunk = to_original(config, weights)
    model = {f"module.trunk.{n}.{key}": value for n in (trained, trained + 1) for key, value in trunk.items()}
    return Converted(
        {"epoch": 0, "model": model},
        f'The weights are in "model" under module.trunk.{trained}, with a copy as the momentum trunk.\n'
        "There is no projection head and no optimiser state, so this cannot resume a pretraining run.\n"
        f"{_advice(config)}\n"
        "The authors' forks only print the keys that they miss: check that none is the backbone's.",
    )


def _advice(config: EncoderConfig) -> str:
    if config.architecture in INDOOR_POINT_NETWORKS:
        return f"Run the authors' VoteNet with --no_height --scale {config.architecture[-2]}."
    if config.architecture == "sparse_unet":
        return (
            "This is Res16UNet34 with a 3x3x3 stem, in the HYBRID kernel order of MinkowskiEngine 0.4.\n"
            "Version 0.5 would load it and compute wrong features: for that, export to minkowski."
        )
    if config.architecture == "pointnet2_msg":
        return "This is PointNet2MSG with one feature, the intensity."
    stem = (
        "The stem is packed for the released loader, which feeds three channels to a four-channel layer."
        if config.lidar_input == "xyz"
        else "The released loader feeds only x, y, z, which spconv 1 misreads: make it feed intensity too."
    )
    return f"The kernels are in spconv 1's layout. The range is {config.point_range}.\n{stem}"


TARGET = Target(
    _convert,
    (*INDOOR_POINT_NETWORKS, "pointnet2_msg", "sparse_unet", "lidar_unet"),
    "the original code has no network of these widths, and its forks would skip the tensors that differ",
)
