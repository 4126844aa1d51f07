"""`depthcontrast demo`"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..encoder import DepthContrastEncoder
from ..feature_file import save_features
from ..io import read_point_cloud
from ..visualization import pca_colours
from .encoder_options import DEFAULT_MODEL
from .visualize import write_pictures

SAMPLE_SCAN = Path(__file__).parents[1] / "samples" / "room.ply"


@dataclass(frozen=True)
class Command:
    """Extract and draw the features of a simulated room. Needs no GPU and no download."""

    output: Path = Path("depthcontrast_demo")
    """The folder to write to."""
    model: str = DEFAULT_MODEL
    """A name from `depthcontrast list`, or a model folder."""

    def run(self) -> None:
        cloud = read_point_cloud(SAMPLE_SCAN)
        encoder = DepthContrastEncoder.from_pretrained(self.model)
        print(f"Encoding a simulated room of {len(cloud):,} points with {self.model}.")
        print("The first run also compiles the CPU kernels, which later runs reuse.", flush=True)
        result = encoder.extract_features(cloud)
        output = self.output.resolve()
        save_features(output / "room.npz", result)
        print(f"embedding and features: {output / 'room.npz'}")
        write_pictures(output / "room_pca.png", output / "room_pca.ply", cloud, result, pca_colours(result))
