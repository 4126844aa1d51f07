"""Features for every pixel of a depth image.

python examples/depth_frame.py depth.png --intrinsics 525 525 319.5 239.5 --depth-scale 1000
"""

from pathlib import Path

import tyro

from depthcontrast_hub import DepthContrastEncoder, read_point_cloud
from depthcontrast_hub.visualization import pca_colours, render


def main(
    depth: Path,
    /,
    intrinsics: tuple[float, float, float, float],
    depth_scale: float = 1000,
    model: str = "pointnet2_1x_sim",
    output: Path = Path("depth_features.png"),
) -> None:
    cloud = read_point_cloud(depth, intrinsics=intrinsics, depth_scale=depth_scale)
    result = DepthContrastEncoder.from_pretrained(model).extract_features(cloud)

    # `result.as_image()` gives all channels, which for 640x480 pixels is over a gigabyte.
    image = result.as_image(result.features[:, :16])
    print(f"the first channels as an image: {tuple(image.shape)}; {result.valid.sum()} pixels have depth")

    render(cloud, pca_colours(result)).save(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    tyro.cli(main)
