"""The model names, and where each one's weights are."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..config import ARCHITECTURES
from ..errors import ModelError

BUNDLED_FOLDER = Path(__file__).resolve().parents[1] / "weights"
AUTHORS_SERVER = "https://dl.fbaipublicfiles.com/DepthContrast"
AUTHORS_LICENSE = "CC-BY-NC-4.0"
AUTHORS_LICENSE_URL = "https://creativecommons.org/licenses/by-nc/4.0/"
AUTHORS_CREDIT = (
    "Zaiwei Zhang, Rohit Girdhar, Armand Joulin and Ishan Misra, "
    "Self-Supervised Pretraining of 3D Features on any Point-Cloud, arXiv:2101.02691"
)


@dataclass(frozen=True)
class Bundled:
    """Weights trained by this project, in the package's `weights/<name>` folder."""

    architecture: str
    license: str = "Apache-2.0"


@dataclass(frozen=True)
class Published:
    """Weights on the authors' server.

    Attributes:
        run: the folder on the server.
        revisions: the epochs that it holds, the default first.
        alternative: the bundled model that is most like it.
    """

    architecture: str
    run: str
    revisions: tuple[str, ...]
    alternative: str
    license: str = AUTHORS_LICENSE

    def url(self, revision: str | None = None) -> str:
        if revision is not None and revision not in self.revisions:
            raise ModelError(f"no revision {revision!r}; this model has {', '.join(sorted(self.revisions))}")
        return f"{AUTHORS_SERVER}/{self.run}/checkpoint-{revision or self.revisions[0]}.pth.tar"


_JOINT = ("pointnet_unet_joint", ("ep400", "ep300", "ep500", "ep600", "ep700"))

MODELS: dict[str, Bundled | Published] = {
    "pointnet2_1x_sim": Bundled("pointnet2_1x"),
    "pointnet2_3x_sim": Bundled("pointnet2_3x"),
    "sparse_unet_small_sim": Bundled("sparse_unet_small"),
    "pointnet2_msg_sim": Bundled("pointnet2_msg"),
    "lidar_unet_sim": Bundled("lidar_unet"),
    "pointnet2_1x_redwood": Published("pointnet2_1x", "pointnet1x", ("ep150",), "pointnet2_1x_sim"),
    "pointnet2_2x_redwood": Published("pointnet2_2x", "pointnet2x", ("ep200",), "pointnet2_1x_sim"),
    "pointnet2_3x_redwood": Published("pointnet2_3x", "pointnet3x", ("ep150",), "pointnet2_3x_sim"),
    "pointnet2_4x_redwood": Published("pointnet2_4x", "pointnet4x", ("ep100",), "pointnet2_3x_sim"),
    "pointnet2_1x_scannet": Published("pointnet2_1x", *_JOINT, "pointnet2_1x_sim"),
    "sparse_unet_scannet": Published("sparse_unet", *_JOINT, "sparse_unet_small_sim"),
}

# In millions, so that listing the models builds none.
PARAMETERS = {
    "pointnet2_1x": 1.4,
    "pointnet2_2x": 2.6,
    "pointnet2_3x": 5.7,
    "pointnet2_4x": 10.2,
    "sparse_unet": 57.1,
    "sparse_unet_small": 4.4,
    "pointnet2_msg": 3.0,
    "lidar_unet": 1.9,
}


def list_models() -> list[str]:
    """The names that `from_pretrained` knows, the bundled ones first."""
    return list(MODELS)


def input_kind(architecture: str) -> str:
    """What an architecture reads, in a few words."""
    config = ARCHITECTURES[architecture]
    if config.is_lidar:
        return f"LiDAR {config.branch}s (xyz, intensity)"
    return "Indoor points (xyz)" if config.branch == "point" else "Indoor voxels (xyz, colour)"
