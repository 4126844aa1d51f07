"""Finds the scans in a folder that are most like a given one.

python examples/search_folder.py scans/ query.ply
"""

from pathlib import Path

import torch
import tyro

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.io import find_scans


def main(folder: Path, query: Path, /, count: int = 5, model: str = "pointnet2_1x_sim") -> None:
    paths = find_scans(folder)
    embeddings = DepthContrastEncoder.from_pretrained(model).embed([query, *paths])

    # Features are never negative, so all scans look alike until their mean is removed.
    embeddings = embeddings - embeddings.mean(0)
    scores = torch.cosine_similarity(embeddings[1:], embeddings[:1])
    for number in scores.argsort(descending=True)[:count]:
        print(f"{scores[number]:6.3f}  {paths[number]}")


if __name__ == "__main__":
    tyro.cli(main)
