"""A user's folder of labelled scans (docs/evaluation.md has the layout)."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import ReadOptions, find_scans
from depthcontrast_hub.predictor_config import UNLABELLED

from ..raw.listing import FileList
from .labelled import LabelledScan, LabelledSet, Splits, hold_out

CLASSES_FILE = "classes.txt"
LABEL_SUFFIXES = (".labels", ".labels.txt", ".labels.npy")
_SPLIT_FOLDERS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}


class LabelledFolder(LabelledSet):
    """Segmentation if the folder holds label files; otherwise classification by subfolder."""

    def __init__(self, root: Path, reader: ReadOptions) -> None:
        self.name, self.root, self.reader = root.resolve().name, root, reader
        found = find_scans(root)
        paths = [p for p in found if p.name != CLASSES_FILE and not p.name.endswith(LABEL_SUFFIXES)]
        if not paths:
            raise ReadError(f"{root} holds no scans")
        label_paths = [_label_path(path) for path in paths]
        existing_label_paths = [path for path in label_paths if path]
        if not existing_label_paths:
            names, self.scan_classes = np.unique([self._class_of(p) for p in paths], return_inverse=True)
            self.class_names = tuple(names.tolist())
        elif None in label_paths:
            bare = paths[label_paths.index(None)]
            raise ReadError(f"{bare} has no {bare.stem}.labels or {bare.stem}.labels.npy beside it")
        else:
            self.class_names = _read_class_names(root / CLASSES_FILE)
        if len(self.class_names) < 2:
            raise ReadError(f"{root} needs at least two classes, and has {list(self.class_names)}")
        self.splits = self._split(paths)
        self.scan_files, self.label_files = (
            FileList(root, (str(path.relative_to(root)) for path in group))
            for group in (paths, existing_label_paths)
        )
        files = [(p.relative_to(root), p.stat()) for p in paths + existing_label_paths]
        listing = [(path.as_posix(), stat.st_size) for path, stat in files]
        self.fingerprint = hashlib.sha256(repr((listing, self.class_names, reader)).encode()).hexdigest()
        self.modified = hashlib.sha256(repr([stat.st_mtime_ns for _, stat in files]).encode()).hexdigest()

    def read(self, scan: int) -> LabelledScan:
        cloud = self.reader.read(self.scan_files.path(scan))
        if self.scan_classes is not None:
            return LabelledScan(cloud, self.scan_classes[[scan]])
        return LabelledScan(
            cloud, _read_labels(self.label_files.path(scan), len(cloud), len(self.class_names))
        )

    def describe(self, scan: int) -> str:
        return str(self.root / self.scan_files.name(scan))

    def _folders(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.root).parent.parts

    def _class_of(self, path: Path) -> str:
        for folder in self._folders(path):
            if folder.lower() not in _SPLIT_FOLDERS:
                return folder
        raise ReadError(
            f"{path} has no label: put it in a class's subfolder, or {path.stem}.labels beside it"
        )

    def _split_of(self, path: Path) -> str:
        folders = [folder.lower() for folder in self._folders(path)]
        return next((_SPLIT_FOLDERS[folder] for folder in folders if folder in _SPLIT_FOLDERS), "train")

    def _split(self, paths: list[Path]) -> Splits:
        named = np.array([self._split_of(path) for path in paths])
        train, validation, test = (np.flatnonzero(named == name) for name in ("train", "validation", "test"))
        groups = np.zeros(len(named), dtype=np.int64) if self.scan_classes is None else self.scan_classes
        if not len(test):
            train, test = hold_out(train, groups[train])
        if not len(validation):
            train, validation = hold_out(train, groups[train])
        return Splits(train, validation, test)


def _label_path(scan: Path) -> Path | None:
    found = [path for suffix in LABEL_SUFFIXES if (path := scan.with_suffix(suffix)).is_file()]
    if len(found) > 1:
        raise ReadError(f"{scan} has several label files: {', '.join(path.name for path in found)}")
    return found[0] if found else None


def _read_class_names(path: Path) -> tuple[str, ...]:
    if not path.is_file():
        raise ReadError(f"{path} is missing: it must name the classes, one on each line, from class 0")
    try:
        names = tuple(line.strip() for line in path.read_text("utf-8-sig").rstrip().splitlines())
    except UnicodeDecodeError as error:
        raise ReadError(f"{path} is not UTF-8 text") from error
    if "" in names or len(set(names)) < len(names):
        raise ReadError(f"{path} has an empty or repeated class name")
    return names


def _read_labels(path: Path, points: int, classes: int) -> np.ndarray:
    try:
        labels = np.load(path) if path.suffix == ".npy" else np.loadtxt(path, ndmin=1, encoding="utf-8-sig")
    except (ValueError, EOFError) as error:
        raise ReadError(f"cannot read {path}: {error}") from error
    if labels.size != points:
        raise ReadError(f"{path} holds {labels.size} labels for a scan of {points} points")
    if labels.dtype.kind not in "biuf" or not (labels == np.floor(labels.astype(np.float64))).all():
        raise ReadError(f"{path} must hold whole numbers")
    if labels.max(initial=0) >= classes:
        raise ReadError(
            f"{path} holds label {labels.max():g}, but {CLASSES_FILE} names classes 0 to {classes - 1}; "
            f"unlabelled points take {UNLABELLED}"
        )
    return labels.ravel().astype(np.int64).clip(min=UNLABELLED)
