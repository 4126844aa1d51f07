"""ModelNet40, NYUv2, SemanticKITTI and S3DIS, each from one .npz file (docs/evaluation.md has the layout)."""

from __future__ import annotations

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import InputError, ReadError
from depthcontrast_hub.io import depth_to_cloud

from .labelled import VALIDATION_EVERY, LabelledScan, LabelledSet, Splits, hold_out

Arrays = dict[str, np.ndarray]


class ModelNet40(LabelledSet):
    name = "modelnet40"
    keys = ("points_int8", "scale", "labels", "split", "class_names")

    def __init__(self, arrays: Arrays) -> None:
        self.points, self.scale = arrays["points_int8"], arrays["scale"].astype(np.float32)
        self.scan_classes = self.labels = arrays["labels"].astype(np.int64)
        self.class_names = tuple(arrays["class_names"].tolist())
        training = np.flatnonzero(arrays["split"] == "train")
        self.splits = Splits(
            *hold_out(training, self.labels[training]), np.flatnonzero(arrays["split"] == "test")
        )

    def read(self, scan: int) -> LabelledScan:
        return LabelledScan(PointCloud(self.points[scan] * self.scale, unit="m"), self.labels[[scan]])


class NYUv2(LabelledSet):
    name = "nyuv2"
    keys = ("depth", "K", "labels", "split", "class_names")
    points_per_scan = 512

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.class_names = tuple(arrays["class_names"][1:].tolist())
        training = np.flatnonzero(arrays["split"] == "train")
        # Neighbouring frames show the same room, so they are held out in long runs.
        run = max(1, len(training) // (8 * VALIDATION_EVERY))
        self.splits = Splits(
            *hold_out(training, np.zeros_like(training), run), np.flatnonzero(arrays["split"] == "test")
        )

    def read(self, scan: int) -> LabelledScan:
        colour = self._colour(scan) if self.inputs.colour else None
        cloud = depth_to_cloud(self.arrays["depth"][scan], self.arrays["K"], depth_scale=1000, colour=colour)
        return LabelledScan(cloud, self.arrays["labels"][scan].ravel().astype(np.int64) - 1)

    def _colour(self, scan: int) -> np.ndarray:
        from PIL import Image

        start, stop = self.arrays["offsets"][scan : scan + 2]
        return np.asarray(Image.open(io.BytesIO(self.arrays["jpeg"][start:stop].tobytes())).convert("RGB"))


class SemanticKITTI(LabelledSet):
    name = "semantickitti"
    keys = ("points_cm", "intensity_pct", "labels", "offsets", "names", "class_names")
    points_per_scan = 8192

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.class_names = tuple(arrays["class_names"][1:].tolist())
        # Sweeps of one sequence overlap, so whole sequences are held out.
        sequence = np.array([name.partition("/")[0] for name in arrays["names"]])
        parts = (("00", "01", "02", "03", "04", "05"), ("06", "07"), ("08", "09", "10"))
        self.splits = Splits(*(np.flatnonzero(np.isin(sequence, part)) for part in parts))

    def read(self, scan: int) -> LabelledScan:
        rows = slice(*self.arrays["offsets"][scan : scan + 2])
        xyz = self.arrays["points_cm"][rows] / np.float32(100)
        cloud = PointCloud(xyz, intensity=self.arrays["intensity_pct"][rows] / np.float32(100), unit="m")
        return LabelledScan(cloud, self.arrays["labels"][rows].astype(np.int64) - 1)


class S3DIS(LabelledSet):
    name = "s3dis"
    keys = ("points", "scale", "colour", "labels", "offsets", "class_names")
    points_per_scan = 8192

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.class_names = tuple(arrays["class_names"][1:].tolist())
        rooms = np.arange(len(arrays["offsets"]) - 1)
        training, test = hold_out(rooms, np.zeros_like(rooms))
        self.splits = Splits(*hold_out(training, np.zeros_like(training)), test)

    def read(self, scan: int) -> LabelledScan:
        rows = slice(*self.arrays["offsets"][scan : scan + 2])
        xyz = self.arrays["points"][rows] * np.float32(self.arrays["scale"])
        cloud = PointCloud(xyz, self.arrays["colour"][rows], unit="m")
        return LabelledScan(cloud, self.arrays["labels"][rows].astype(np.int64) - 1)


def open_benchmark(path: Path, colour: bool) -> LabelledSet:
    """Recognises the benchmark by the arrays that the file holds."""
    arrays, fingerprint = _read_arrays(path)
    benchmarks: tuple[type[ModelNet40 | NYUv2 | SemanticKITTI | S3DIS], ...] = (
        ModelNet40,
        NYUv2,
        SemanticKITTI,
        S3DIS,
    )
    nearest = max(benchmarks, key=lambda benchmark: len(arrays.keys() & benchmark.keys))
    if missing := [key for key in nearest.keys if key not in arrays]:
        raise ReadError(f"{path} is not a benchmark file: for {nearest.name} it lacks {', '.join(missing)}")
    if colour and nearest is NYUv2:
        images, image_fingerprint = _read_arrays(path.with_stem(f"{path.stem}_colour"))
        if "jpeg" not in images or len(images.get("offsets", ())) != len(arrays["depth"]) + 1:
            raise ReadError(
                f"the colour file beside {path} must hold jpeg and offsets for each of its frames"
            )
        arrays, fingerprint = images | arrays, fingerprint + image_fingerprint
    elif colour and nearest is not S3DIS:
        raise InputError(f"{nearest.name} has no colour")
    labelled = nearest(arrays)
    labelled.fingerprint = fingerprint
    return labelled


def _read_arrays(path: Path) -> tuple[Arrays, str]:
    if not zipfile.is_zipfile(path):
        raise ReadError(f"{path} is missing, or is not an .npz file")
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (ValueError, zipfile.BadZipFile) as error:
        raise ReadError(f"cannot read {path}: {error}") from error
    with path.open("rb") as stream:
        return arrays, hashlib.file_digest(stream, "sha256").hexdigest()
