"""`python mmdet3d_process.py DIRECTORY DETECTOR` runs an export on mmdet3d's own modules and configs.

It reads changes.txt, out.pth and points.pt in DIRECTORY, and writes features.pt. Naive point operations
replace the CUDA ones, so `mmengine-lite` is enough, with `mmdet3d` and `mmcv-lite` without dependencies.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch
from mmengine import Config, Registry
from point_oracles import ball_query, farthest_point_sample, nearest_neighbours
from torch import nn


def gather(features, indices):
    """(B, C, N) and (B, ...) to (B, C, ...)."""
    return torch.stack([rows[:, chosen.long()] for rows, chosen in zip(features, indices, strict=True)])


class QueryAndGroup(nn.Module):
    def __init__(self, radius, count, *, min_radius, use_xyz, normalize_xyz, **returns):
        super().__init__()
        assert use_xyz and not min_radius
        self.radius, self.count, self.scale = radius, count, radius if normalize_xyz else 1

    def forward(self, xyz, centres, features):
        indices = ball_query(xyz, centres, self.radius, self.count)
        offsets = (gather(xyz.mT, indices) - centres.mT[..., None]) / self.scale
        return offsets if features is None else torch.cat([offsets, gather(features, indices)], 1)


def import_model_classes():
    """The backbones and the neck by name, imported without the packages' heavy `__init__` files."""
    stubs, registry = {}, Registry("models", scope="mmdet3d")

    def stub(name, **attributes):
        top, *inner = name.split(".")
        folder = Path(importlib.util.find_spec(top).origin).parent.joinpath(*inner)
        stubs[name] = ModuleType(name)
        vars(stubs[name]).update(attributes, __path__=[str(folder)])

    for name in (
        "mmcv",
        "mmcv.cnn",
        "mmdet3d",
        "mmdet3d.models",
        "mmdet3d.models.backbones",
        "mmdet3d.models.necks",
    ):
        stub(name)
    stub("mmdet3d.registry", MODELS=registry)
    stub("mmdet3d.utils", ConfigType=dict, OptConfigType=dict, OptMultiConfig=dict)
    stub("mmdet3d.models.layers", PAConv=type("PAConv", (), {}))
    stub("mmdet3d.models.layers.pointnet_modules")
    stub(
        "mmcv.ops",
        GroupAll=None,
        QueryAndGroup=QueryAndGroup,
        PointsSampler=lambda counts, *_: lambda xyz, features: farthest_point_sample(xyz, counts[0]),
        gather_points=gather,
        three_nn=lambda queries, points: nearest_neighbours(queries, points, 3),
        three_interpolate=lambda features, indices, weights: (
            gather(features, indices) * weights[:, None]
        ).sum(3),
    )
    sys.modules.update(stubs)
    stubs["mmcv.cnn"].ConvModule = importlib.import_module("mmcv.cnn.bricks").ConvModule
    for name in ("builder", "point_sa_module", "point_fp_module"):
        module = importlib.import_module(f"mmdet3d.models.layers.pointnet_modules.{name}")
        public = {key: value for key, value in vars(module).items() if not key.startswith("_")}
        for package in ("mmdet3d.models.layers", "mmdet3d.models.layers.pointnet_modules"):
            vars(stubs[package]).update(public)
    for name in ("backbones.pointnet2_sa_ssg", "backbones.pointnet2_sa_msg", "necks.pointnet2_fp_neck"):
        importlib.import_module(f"mmdet3d.models.{name}")
    return registry.module_dict


@torch.no_grad()
def extract_features(directory, detector):
    package_directory = Path(importlib.util.find_spec("mmdet3d").origin).parent
    base = package_directory / ".mim" / "configs" / "_base_" / "models" / f"{detector}.py"
    (directory / "config.py").write_text(
        f"_base_ = [{str(base)!r}]\n{(directory / 'changes.txt').read_text()}\n"
    )
    config = Config.fromfile(directory / "config.py").model
    parts = {name: dict(config[name]) for name in ("backbone", "neck") if name in config}
    classes, network = import_model_classes(), nn.Sequential()
    for name, options in parts.items():
        network.add_module(name, classes[options.pop("type")](**options))
    network.load_state_dict(torch.load(directory / "out.pth")["state_dict"])
    points = torch.load(directory / "points.pt")
    assert points.shape[2] == config.backbone.in_channels
    features = network.eval()(points)["fp_features"]
    return (features if "neck" in parts else features[-1]).mT


if __name__ == "__main__":
    torch.save(extract_features(Path(sys.argv[1]), sys.argv[2]), Path(sys.argv[1], "features.pt"))
