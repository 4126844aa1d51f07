"""Features for every point of a LiDAR sweep, which must be in the sensor's frame.

python examples/lidar_sweep.py 000000.bin
"""

from pathlib import Path

import tyro

from depthcontrast_hub import DepthContrastEncoder, read_point_cloud
from depthcontrast_hub.visualization import pca_colours, render


def main(sweep: Path, /, model: str = "lidar_unet_sim", output: Path = Path("sweep_features.png")) -> None:
    cloud = read_point_cloud(sweep)
    result = DepthContrastEncoder.from_pretrained(model).extract_features(cloud)

    features = result.per_point()
    print(f"features {tuple(features.shape)}; {result.valid.sum()} points are within the model's range")

    render(cloud, pca_colours(result), cut_ceiling=False).save(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    tyro.cli(main)
