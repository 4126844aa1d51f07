"""mmdetection3d: `PointNet2SASSG` for VoteNet, and `PointNet2SAMSG` with its neck for PointRCNN."""

from ..config import EncoderConfig
from ..hub.original_layout import parse_point_key
from .target import INDOOR_POINT_NETWORKS, Converted, Target, Weights, point_widths

_LOADING = """\
Set load_from to this file. mmengine only logs mismatches: just the heads' keys may be missing."""


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    state = {}
    for key, value in weights.items():
        is_decoder, stage, scale, layer, is_norm, leaf = parse_point_key(key)
        if is_decoder:
            block = f"{'neck' if config.is_lidar else 'backbone'}.FP_modules.{stage - 1}.mlps.layer{layer}"
        else:
            block = f"backbone.SA_modules.{stage - 1}.mlps.{scale}.layer{layer}"
        if is_norm:
            state[f"{block}.bn.{leaf}"] = value
            continue
        state[f"{block}.conv.weight"] = value[..., None, None]
        if config.is_lidar and not is_decoder:
            # These convolutions always have a bias. Left out, it would keep its initial value.
            state[f"{block}.conv.bias"] = value.new_zeros(len(value))
    changes = _POINT_RCNN if config.is_lidar else _votenet(weights)
    return Converted({"state_dict": state, "meta": {}}, f"{changes}\n{_LOADING}")


def _votenet(weights: Weights) -> str:
    stages, width = point_widths(weights)
    return f"""\
In a config based on models/votenet.py, set:
    model = dict(
        backbone=dict(
            in_channels=3,
            sa_channels={stages},
            fp_channels={((width, width), (width, width))}),
        bbox_head=dict(
            vote_module_cfg=dict(in_channels={width}),
            vote_aggregation_cfg=dict(mlp_channels=[{width}, 128, 128, 128])))
Set shift_height=False throughout the pipelines, and load the points with use_dim=[0, 1, 2]."""


_POINT_RCNN = """\
In a config based on models/point_rcnn.py, whose BatchNorm eps of 1e-3 would change the features, set:
    model = dict(backbone=dict(norm_cfg=dict(type='BN2d', eps=1e-5, momentum=0.1)))
Add PointShuffle to the test pipeline."""

TARGET = Target(
    _convert,
    (*INDOOR_POINT_NETWORKS, "pointnet2_msg"),
    "only its PointNet++ backbones are mapped, and it would skip any other keys quietly",
)
