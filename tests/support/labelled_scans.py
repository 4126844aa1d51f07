"""Tiny labelled sets whose labels follow from their geometry."""

import io

import numpy as np
from PIL import Image

from depthcontrast_hub.config import architecture_config
from training.evaluation.baseline import random_encoder

SMALL_GEOMETRY = ("--points", 96, "--centres", 48, 16, 8, 4, "--neighbours", 8, 8, 4, 4)


def words(*arguments):
    return [str(argument) for argument in arguments]


def untrained(architecture):
    return random_encoder(architecture_config(architecture), seed=7)


def shape(kind, seed, count=48):
    """A flat plate or an upright rod."""
    size = {"plate": (0.8, 0.8, 0.02), "rod": (0.05, 0.05, 1.2)}[kind]
    return np.random.default_rng(seed).random((count, 3)) * size


def corner(seed, count=96):
    """A floor (class 0) and a wall (class 1), with their labels."""
    points = np.random.default_rng(seed).random((count, 3)) * 0.7
    labels = np.arange(count) % 2
    points[labels == 0, 2] = 0
    points[labels == 1, 1] = 0.9
    points[labels == 1, 2] += 0.2
    return points, labels


def write_shapes(root, per_class=10):
    for number, kind in enumerate(("plate", "rod")):
        (root / kind).mkdir(parents=True)
        for index in range(per_class):
            np.save(root / kind / f"{index}.npy", shape(kind, (number, index)))
    return root


def write_corners(root, scans=10):
    root.mkdir(parents=True, exist_ok=True)
    (root / "classes.txt").write_text("floor\nwall\n")
    for index in range(scans):
        points, labels = corner(index)
        np.save(root / f"{index}.npy", points)
        np.savetxt(root / f"{index}.labels", labels, "%d")
    return root


def write_modelnet(path):
    labels = np.arange(16) % 2
    points = [shape(("plate", "rod")[label], index) * 100 for index, label in enumerate(labels)]
    split = ["train"] * 12 + ["test"] * 4
    arrays = {"points_int8": np.int8(points), "scale": 0.01, "class_names": ["plate", "rod"]}
    np.savez(path, labels=labels, split=split, **arrays)
    return path


def write_nyu(path):
    """Frames of 6 by 8 pixels: an unlabelled row, a wall 2 m away, and a box at 1 m. All of them are red."""
    labels = np.tile(np.uint8([0, 1, 1, 1, 2, 2])[:, None], (8, 1, 8))
    depth = np.where(labels == 2, 1000, 2000).astype(np.uint16)
    arrays = {"K": [[20.0, 0, 4], [0, 20, 3], [0, 0, 1]], "class_names": ["unlabelled", "wall", "box"]}
    np.savez(path, depth=depth, labels=labels, split=["train"] * 6 + ["test"] * 2, **arrays)
    jpeg = io.BytesIO()
    Image.new("RGB", (8, 6), "red").save(jpeg, "JPEG")
    data = np.frombuffer(jpeg.getvalue(), np.uint8)
    np.savez(path.with_stem(f"{path.stem}_colour"), jpeg=np.tile(data, 8), offsets=np.arange(9) * len(data))
    return path


def write_kitti(path):
    """One sweep from each of 11 sequences. Only its intensity tells a marking from the road."""
    random = np.random.default_rng(0)
    labels = random.integers(1, 3, 11 * 100)
    points = np.c_[random.integers(-1500, 1500, (len(labels), 2)), np.full(len(labels), -170)]
    np.savez(
        path,
        points_cm=points.astype(np.int16),
        intensity_pct=np.uint8([0, 5, 95])[labels],
        labels=labels.astype(np.uint8),
        offsets=np.arange(12) * 100,
        names=[f"{sequence:02}/000000" for sequence in range(11)],
        class_names=["unlabelled", "road", "marking"],
    )
    return path
