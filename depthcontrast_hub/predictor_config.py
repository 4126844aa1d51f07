"""What a fine-tuned model predicts and from what, and its record in a model folder."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from torch import Tensor

from .cloud import PointCloud
from .errors import InputError, ModelError
from .layers.set_abstraction import Geometry

FORMAT_VERSION = 1
UNLABELLED = -1

TaskName = Literal["classification", "segmentation"]


@dataclass(frozen=True)
class Inputs:
    """What an encoder is given of a scan. A channel that it was not trained with must stay hidden."""

    colour: bool = False
    intensity: bool = True
    fit_unit_sphere: bool = False

    def select(self, cloud: PointCloud) -> PointCloud:
        rgb, intensity = cloud.rgb if self.colour else None, cloud.intensity if self.intensity else None
        return replace(cloud, rgb=rgb, intensity=intensity)


@dataclass(frozen=True)
class PredictorConfig:
    """Everything besides the encoder and the weights that decides a prediction.

    Attributes:
        class_names: in the order of the class numbers.
        layers: the stages that the head reads.
        geometry: the sampling that a point network was fine-tuned with, if not its own.
    """

    task: TaskName
    class_names: tuple[str, ...]
    layers: tuple[str, ...]
    inputs: Inputs = Inputs()
    geometry: Geometry | None = None

    def __post_init__(self) -> None:
        if self.task not in get_args(TaskName):
            raise InputError(f"task must be classification or segmentation, not {self.task!r}")
        names = self.class_names
        if isinstance(names, str) or not _all_are(str, names) or not 2 <= len(names) == len(set(names)):
            raise InputError(f"class_names must be two or more distinct strings, not {names!r}")
        if not _all_are(bool, vars(self.inputs).values()):
            raise InputError(f"inputs must be true or false, not {self.inputs}")
        if self.geometry and not _all_are(int, (*self.geometry.centres, *self.geometry.neighbours)):
            raise InputError(f"geometry must hold whole numbers, not {self.geometry}")


class Hashes(NamedTuple):
    """What was trained together: the encoder's `digest`, and the SHA-256 of the head's file."""

    encoder: str
    head: str


def digest(weights: Mapping[str, Tensor]) -> str:
    """The SHA-256 of the values as float32, which does not depend on how they are stored."""
    total = hashlib.sha256()
    for key in sorted(weights):
        total.update(weights[key].float().numpy(force=True).tobytes())
    return total.hexdigest()


def dump_record(config: PredictorConfig, hashes: Hashes) -> dict[str, Any]:
    geometry = config.geometry._asdict() if config.geometry else None
    return {
        "format_version": FORMAT_VERSION,
        **asdict(config),
        "geometry": geometry,
        "sha256": hashes._asdict(),
    }


def parse_record(record: Any, source: object) -> tuple[PredictorConfig, Hashes]:
    try:
        if record["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"the predictor in {source} has format_version {record['format_version']}, newer than this "
                f"release reads ({FORMAT_VERSION}); upgrade depthcontrast-hub"
            )
        hashes, geometry = Hashes(**record["sha256"]), record["geometry"]
        if not all(re.fullmatch("[0-9a-f]{64}", sha256) for sha256 in hashes):
            raise ValueError("sha256 must hold 64 hexadecimal digits")
        config = PredictorConfig(
            record["task"],
            tuple(record["class_names"]),
            tuple(record["layers"]),
            Inputs(**record["inputs"]),
            Geometry(tuple(geometry["centres"]), tuple(geometry["neighbours"])) if geometry else None,
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"the predictor's record in {source} is damaged: {error!r}") from error
    return config, hashes


def _all_are(kind: type, values: Any) -> bool:
    return all(isinstance(value, kind) for value in values)
