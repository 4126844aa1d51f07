"""Entry points for `torch.hub.load`. Each takes the keywords of `DepthContrastEncoder.from_pretrained`."""

# torch.hub lists every public callable here, hence the aliases.
from typing import Any as _Any

from torch.nn import Module as _Module

dependencies = ["torch", "numpy", "numba", "safetensors", "huggingface_hub", "requests", "filelock"]


def _load(name: str, pretrained: bool, options: dict[str, _Any]) -> _Module:
    # Imported late, because torch.hub checks `dependencies` only after running this file.
    from depthcontrast_hub import DepthContrastEncoder
    from depthcontrast_hub.errors import InputError
    from depthcontrast_hub.hub.registry import MODELS
    from depthcontrast_hub.inference import check_device, check_dtype

    if pretrained:
        return DepthContrastEncoder.from_pretrained(name, **options)
    if unused := sorted(options.keys() - {"device", "dtype"}):
        raise InputError(f"{', '.join(unused)} cannot be used with pretrained=False")
    encoder = DepthContrastEncoder.from_architecture(MODELS[name].architecture)
    encoder.compute_dtype = check_dtype(options.get("dtype"))
    return encoder.to(check_device(options.get("device", "cpu")))


def _allocate_encoder() -> _Module:
    """An uninitialised encoder, for a worker process to unpickle into where the package is not installed."""
    from depthcontrast_hub import DepthContrastEncoder

    return object.__new__(DepthContrastEncoder)


def pointnet2_1x_sim(pretrained: bool = True, **options: _Any) -> _Module:
    """PointNet++ for indoor scans, pretrained on simulated depth scans. Bundled; Apache-2.0."""
    return _load("pointnet2_1x_sim", pretrained, options)


def pointnet2_3x_sim(pretrained: bool = True, **options: _Any) -> _Module:
    """PointNet++ at 3x width, pretrained on simulated depth scans. Bundled; Apache-2.0."""
    return _load("pointnet2_3x_sim", pretrained, options)


def sparse_unet_small_sim(pretrained: bool = True, **options: _Any) -> _Module:
    """A small sparse U-Net for indoor scans, pretrained on simulated ones. Bundled; Apache-2.0."""
    return _load("sparse_unet_small_sim", pretrained, options)


def pointnet2_msg_sim(pretrained: bool = True, **options: _Any) -> _Module:
    """Multi-scale PointNet++ for LiDAR, pretrained on simulated sweeps. Bundled; Apache-2.0."""
    return _load("pointnet2_msg_sim", pretrained, options)


def lidar_unet_sim(pretrained: bool = True, **options: _Any) -> _Module:
    """A sparse U-Net for LiDAR, pretrained on simulated sweeps. Bundled; Apache-2.0."""
    return _load("lidar_unet_sim", pretrained, options)


def pointnet2_1x_redwood(pretrained: bool = True, **options: _Any) -> _Module:
    """The DepthContrast authors' PointNet++ at 1x width. Downloaded once; CC BY-NC 4.0."""
    return _load("pointnet2_1x_redwood", pretrained, options)


def pointnet2_2x_redwood(pretrained: bool = True, **options: _Any) -> _Module:
    """The DepthContrast authors' PointNet++ at 2x width. Downloaded once; CC BY-NC 4.0."""
    return _load("pointnet2_2x_redwood", pretrained, options)


def pointnet2_3x_redwood(pretrained: bool = True, **options: _Any) -> _Module:
    """The DepthContrast authors' PointNet++ at 3x width. Downloaded once; CC BY-NC 4.0."""
    return _load("pointnet2_3x_redwood", pretrained, options)


def pointnet2_4x_redwood(pretrained: bool = True, **options: _Any) -> _Module:
    """The DepthContrast authors' PointNet++ at 4x width. Downloaded once; CC BY-NC 4.0."""
    return _load("pointnet2_4x_redwood", pretrained, options)


def pointnet2_1x_scannet(pretrained: bool = True, **options: _Any) -> _Module:
    """The PointNet++ of the DepthContrast authors' joint run. Downloaded once; CC BY-NC 4.0."""
    return _load("pointnet2_1x_scannet", pretrained, options)


def sparse_unet_scannet(pretrained: bool = True, **options: _Any) -> _Module:
    """The sparse U-Net of the DepthContrast authors' joint run. Downloaded once; CC BY-NC 4.0."""
    return _load("sparse_unet_scannet", pretrained, options)
