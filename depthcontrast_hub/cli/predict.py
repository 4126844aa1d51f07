"""`depthcontrast predict`"""

import colorsys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tyro

from ..cloud import PointCloud
from ..errors import InputError
from ..files import atomic_path
from ..io import ReadOptions, write_ply
from ..predictor import Prediction, Predictor

_GOLDEN_TURN = 0.381966
_UNLABELLED_GREY = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class Command:
    """Name a scan, or label each of its points, with a fine-tuned model."""

    scan: tyro.conf.Positional[Path]
    """The scan file."""
    model: str
    """The folder that python -m training.finetune left, OUTPUT/model, or its Hugging Face repository id."""
    output: Path | None = None
    """An .npz of labels, confidence and class_names, or for segmentation a .ply coloured by class."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the output if it exists."""
    device: str = "cpu"
    read: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> None:
        predictor = Predictor.from_pretrained(self.model, device=self.device)
        is_segmenter = predictor.config.task == "segmentation"
        output = self.output or (Path(f"{self.scan.stem}.predicted.npz") if is_segmenter else None)
        if output:
            self._check(output, (".npz", ".ply") if is_segmenter else (".npz",))
        cloud = self.read.read(self.scan)
        prediction = predictor.predict(cloud)
        if output:
            _write(output, cloud, prediction)
        print(_shares(prediction) if is_segmenter else f"{prediction.names} ({prediction.confidence:.0%})")
        if output:
            print(f"Wrote {output}")

    def _check(self, output: Path, suffixes: tuple[str, ...]) -> None:
        if output.suffix.lower() not in suffixes:
            raise InputError(
                f"the output of this model must end in {' or '.join(suffixes)}, not {output.name}"
            )
        if output.exists() and output.samefile(self.scan):
            raise InputError(f"{output} is the scan, and will not be overwritten")
        if output.exists() and not self.overwrite:
            raise InputError(f"{output} exists; choose another --output, or add --overwrite")


def _write(path: Path, cloud: PointCloud, prediction: Prediction) -> None:
    labels = prediction.labels.numpy()
    if path.suffix.lower() == ".ply":
        classes = range(len(prediction.class_names))
        palette = [colorsys.hsv_to_rgb(n * _GOLDEN_TURN % 1, 0.75, 1 - 0.2 * (n % 3)) for n in classes]
        valid = cloud.valid
        write_ply(path, cloud.xyz[valid], np.array([*palette, _UNLABELLED_GREY], np.float32)[labels[valid]])
        return
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(
            file, labels=labels, confidence=prediction.confidence.numpy(), class_names=prediction.class_names
        )


def _shares(prediction: Prediction) -> str:
    names = ("(no valid position)", *prediction.class_names)
    counts = (prediction.labels + 1).bincount().tolist()
    found = sorted(zip(counts, names, strict=False), key=lambda pair: -pair[0])
    return "\n".join(f"{count:>12,}  {count / sum(counts):6.1%}  {name}" for count, name in found if count)
