"""The fields of a pretraining recipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import arg

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError

from .augmentation import Augmentation
from .loop import RunOptions
from .schedule import Schedule, require_positive
from .simulator import Simulator


@dataclass(frozen=True)
class Format:
    """One input format: its network and its views."""

    architecture: str
    views: Augmentation
    centres: tuple[int, ...] = ()
    """Point networks: fewer centres on the four levels while training. The weights serve at full size."""
    neighbours: tuple[int, ...] = ()
    """Point networks: the most neighbours per centre on the four levels while training."""
    point_stages: tuple[str, ...] = ()
    """The stages that get a point-level loss. A joint run pairs the two formats' stages in order."""
    category_stages: tuple[str, ...] = ()
    """The stages that the category loss reads, joined."""
    ignore_xy: bool = False
    """lidar_unet: hold the weights that read absolute x and y at zero."""

    def __post_init__(self) -> None:
        sizes = (*self.centres, *self.neighbours)
        if sizes and ((len(self.centres), len(self.neighbours)) != (4, 4) or min(sizes) < 1):
            raise InputError("centres and neighbours need four positive numbers each, or none")
        if self.ignore_xy and self.architecture != "lidar_unet":
            raise InputError(f"ignore_xy applies to lidar_unet, not to {self.architecture}")


@dataclass(frozen=True)
class Loss:
    """The objective. The defaults are the paper's."""

    point_point: float = 1.0
    """The weight of point queries against point keys."""
    voxel_voxel: float = 1.0
    point_voxel: float = 1.0
    """The weight of point queries against voxel keys."""
    voxel_point: float = 1.0
    temperature: float = 0.1
    queue: int = 131_072
    """Keys kept per format."""
    momentum: float = 0.999
    """Of the key encoders."""
    scan_level: float = 1.0
    """Multiplies each term's loss between whole scans."""
    point_level: float = 0.0
    """Multiplies each term's loss between points, at each of the formats' point_stages."""
    point_temperature: float = 0.1
    anchors: int = 64
    """Points per scan in the point-level loss."""
    radii: tuple[float, ...] = ()
    """For each of point_stages, the metres within which two anchors are not each other's negatives."""
    category: float = 0.0
    """The weight of naming what each simulated point lies on: a wall, a chair, a car and so on."""
    category_points: int | None = None
    """Points per view in the category loss. The default is 512."""

    def __post_init__(self) -> None:
        require_positive(self, "temperature", "queue", "point_temperature", "anchors", "category_points")
        if not 0 <= self.momentum <= 1:
            raise InputError(f"momentum must be between 0 and 1, not {self.momentum}")

    def weight(self, query: str, key: str) -> float:
        return getattr(self, f"{query}_{key}")


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a pretraining run, apart from its data."""

    formats: Literal["point", "voxel", "joint"]
    point: Format
    voxel: Format
    loss: Loss
    schedule: Annotated[Schedule, arg(name="")]
    epochs: int | None = None
    """Passes over --data, with one move along the cosine for each. It applies unless --steps is given."""
    scan_points: int = 50_000
    """A larger scan is thinned to this many points as it is loaded."""
    channel_dropout: float = 0.0
    """The share of scans that lose their colour or intensity."""
    simulated_share: float = 0.0
    """The share of simulated scans mixed into --data. Without --data, all are simulated."""
    simulator: Simulator = field(default_factory=Simulator)
    calibration_scans: int = 0
    """Re-estimate the saved BatchNorm statistics on this many scans at full size."""
    run: Annotated[RunOptions, arg(name="")] = field(default_factory=RunOptions)

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "scan_points")
        if not (0 <= self.simulated_share <= 1 and 0 <= self.channel_dropout <= 1):
            raise InputError("simulated_share and channel_dropout must be between 0 and 1")
        for name, chosen in self.trained.items():
            config = architecture_config(chosen.architecture)
            if config.branch != name:
                raise InputError(f"{chosen.architecture} is not a {name} network")
            if config.is_lidar != self.is_lidar:
                raise InputError("a joint run needs two indoor networks or two LiDAR networks")
            if self.loss.point_level and not 0 < len(chosen.point_stages) == len(self.loss.radii):
                raise InputError(
                    f"the point-level loss needs one of loss.radii for each of {name}.point_stages"
                )
            if self.loss.category and not chosen.category_stages:
                raise InputError(f"the category loss needs {name}.category_stages")
        if not self.terms or not (self.loss.scan_level or self.loss.point_level):
            raise InputError("every loss term has a weight of zero")

    @property
    def trained(self) -> dict[str, Format]:
        both = {"point": self.point, "voxel": self.voxel}
        return both if self.formats == "joint" else {self.formats: both[self.formats]}

    @property
    def terms(self) -> list[tuple[str, str]]:
        """The (query, key) formats that are contrasted."""
        return [
            (query, key) for query in self.trained for key in self.trained if self.loss.weight(query, key)
        ]

    @property
    def is_lidar(self) -> bool:
        return architecture_config(next(iter(self.trained.values())).architecture).is_lidar
