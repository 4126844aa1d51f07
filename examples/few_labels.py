"""Labels a whole scan from a few labelled points, with a linear classifier on frozen features.

python examples/few_labels.py room.ply clicks.csv

Each line of clicks.csv is x,y,z,name in the scan's own coordinates, such as 1.2,0.4,0.0,floor.
"""

import csv
from pathlib import Path

import numpy as np
import torch
import tyro

from depthcontrast_hub import DepthContrastEncoder, read_point_cloud
from depthcontrast_hub.visualization import nearest_point


def main(
    scan: Path, clicks: Path, /, model: str = "pointnet2_1x_sim", output: Path = Path("labels.npy")
) -> None:
    cloud = read_point_cloud(scan)
    result = DepthContrastEncoder.from_pretrained(model).extract_features(cloud)

    lines = [line for line in csv.reader(clicks.read_text("utf-8-sig").splitlines()) if line]
    points = [nearest_point(cloud, result, [float(value) for value in line[:3]]) for line in lines]
    names, classes = np.unique([line[3].strip() for line in lines], return_inverse=True)

    # Ridge regression, solved over the few points rather than the many channels.
    mean, deviation = result.features.mean(0), result.features.std(0) + 1e-3
    known = (result.per_point(points) - mean) / deviation
    targets = torch.eye(len(names))[classes]
    gram = known @ known.T + 0.1 * known.shape[1] * torch.eye(len(known))
    weights = known.T @ torch.linalg.solve(gram, targets)

    scores = result.spread((result.features - mean) / deviation @ weights)
    labels = torch.where(result.valid, scores.argmax(1), -1)
    np.save(output, labels.numpy())
    for number, name in enumerate(names):
        print(f"{number} {name}: {(labels == number).sum()} points")
    print(f"wrote {output}")


if __name__ == "__main__":
    tyro.cli(main)
