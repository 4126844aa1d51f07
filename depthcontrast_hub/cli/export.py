"""`depthcontrast export`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from ..config import PointRange
from ..errors import ExportError
from ..export import export_weights
from ..hub import load_model


@dataclass(frozen=True)
class Command:
    """Write an encoder's weights for another framework, and print the changes that it needs."""

    source: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="SOURCE")]
    """A model name, a Hugging Face repository id, a URL, a model folder or an original checkpoint."""
    to: Literal["original", "votenet", "mmdet3d", "openpcdet", "minkowski", "torchsparse"]
    """The framework."""
    output: Path
    """The checkpoint file to write."""
    overwrite: bool = False
    """Replace the output even if it is not an earlier export."""
    legacy_format: bool = False
    """Write the format of torch before 1.6, which the latest torch.load refuses by default."""
    branch: Literal["point", "voxel"] | None = None
    """The encoder to take from a source that holds both."""
    revision: str | None = None
    """An epoch such as ep300, or a repository's branch, tag or commit."""
    cache_dir: Path | None = None
    """Where downloads are kept, if not under HF_HOME."""
    lidar_input: Literal["xyzi", "xyz"] | None = None
    """The channels that an original lidar_unet checkpoint was fed."""
    point_range: PointRange | None = None
    """Its range in metres: x0 y0 z0 x1 y1 z1."""

    def run(self) -> None:
        if self.output.resolve() == Path(self.source).expanduser().resolve():
            raise ExportError(f"{self.output} is the source, and will not be overwritten")
        config, state_dict = load_model(
            self.source,
            branch=self.branch,
            revision=self.revision,
            cache_dir=self.cache_dir,
            lidar_input=self.lidar_input,
            point_range=self.point_range,
        )
        instructions = export_weights(
            config,
            state_dict,
            self.to,
            self.output,
            overwrite=self.overwrite,
            legacy_format=self.legacy_format,
        )
        print(f"Wrote {config.architecture} for {self.to} to {self.output}\n\n{instructions}")
