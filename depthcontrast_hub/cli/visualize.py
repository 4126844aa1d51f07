"""`depthcontrast visualize`"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from ..cloud import PointCloud
from ..errors import InputError
from ..files import atomic_path
from ..io import ReadOptions, write_ply
from ..preprocessing import Scan, prepare_scan
from ..result import ScanFeatures
from ..visualization import nearest_point, pca_colours, render, similarity_colours
from .encoder_options import EncoderOptions


@dataclass(frozen=True)
class Command:
    """Colour a scan by its features, and write that as a PNG picture and a PLY cloud."""

    source: tyro.conf.Positional[Path]
    """A scan file."""
    output: Path = Path("depthcontrast_pictures")
    """A folder, or the name of the PCA picture (.png), beside which the other files are written."""
    point: tuple[float, float, float] | None = None
    """Also show the similarity to the point nearest to x y z, in the file's own coordinates."""
    pixel: tuple[int, int] | None = None
    """The same for the column and row of a depth image."""
    size: int = 1280
    """The longer side of a picture, in pixels."""
    keep_ceiling: bool = False
    """Draw a ceiling too, though it hides the room."""
    encoder: tyro.conf.OmitArgPrefixes[EncoderOptions] = field(default_factory=EncoderOptions)
    reader: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> None:
        if self.point and self.pixel:
            raise InputError("give --point or --pixel, not both")
        cloud = self.reader.read(self.source)
        targets = {kind: self._targets(kind) for kind in ("pca", "similarity")}
        chosen = self._pixel_number(cloud, self.pixel) if self.pixel else None
        encoder = self.encoder.load()
        fit = self.encoder.fit_unit_sphere
        if cloud.faces is not None:
            cloud = _surface(
                cloud, prepare_scan(encoder.config, cloud, fit_unit_sphere=fit, name=str(self.source))
            )
        result = encoder.extract_features(cloud, layers=self.encoder.layers, fit_unit_sphere=fit)
        if self.point:
            chosen = nearest_point(cloud, result, self.point)
        colourings: dict[str, tuple[np.ndarray, int | None]] = {"pca": (pca_colours(result), None)}
        if chosen is not None:
            colourings["similarity"] = (similarity_colours(result, chosen), chosen)
        cut_ceiling = not (self.keep_ceiling or fit or encoder.config.is_lidar)
        for kind, (colours, marker) in colourings.items():
            write_pictures(
                *targets[kind], cloud, result, colours, size=self.size, cut_ceiling=cut_ceiling, marker=marker
            )

    def _targets(self, kind: str) -> tuple[Path, Path]:
        output = self.output
        is_picture = output.suffix.lower() == ".png"
        folder, stem = (output.parent, output.stem) if is_picture else (output, self.source.stem)
        picture = output if is_picture and kind == "pca" else folder / f"{stem}_{kind}.png"
        targets = picture, folder / f"{stem}_{kind}.ply"
        for target in targets:
            for source in (self.source, self.reader.colour):
                if source and source.exists() and target.exists() and target.samefile(source):
                    raise InputError(f"will not overwrite the input {source}; choose another --output")
        return targets

    def _pixel_number(self, cloud: PointCloud, pixel: tuple[int, int]) -> int:
        if cloud.image_shape is None:
            raise InputError(f"{self.source} is not a depth image; choose a point with --point X Y Z")
        (column, row), (height, width) = pixel, cloud.image_shape
        if not (0 <= column < width and 0 <= row < height and cloud.valid[row * width + column]):
            raise InputError(f"the {width}x{height} image has no depth at column {column}, row {row}")
        return row * width + column


def _surface(mesh: PointCloud, scan: Scan) -> PointCloud:
    """The samples of a mesh's surface as a cloud, since its vertices alone may not show its shape."""
    xyz = (scan.xyz[scan.rows] @ scan.to_caller.T).astype(scan.dtype)
    rgb = scan.channels[scan.rows] if scan.channels is not None and scan.channels.shape[1] == 3 else None
    return PointCloud(xyz, rgb, unit=mesh.unit or "m", up=mesh.up)


def write_pictures(
    picture: Path,
    ply: Path,
    cloud: PointCloud,
    result: ScanFeatures,
    colours: np.ndarray,
    **style: Any,
) -> None:
    """Writes the coloured cloud as a picture, and its valid points as a PLY, and says where."""
    with atomic_path(picture) as partial:
        render(cloud, colours, **style).save(partial, "PNG")
    valid = result.valid.numpy()
    write_ply(ply, cloud.xyz[valid], colours[valid])
    print(f"picture: {picture}\ncoloured cloud: {ply}")
