"""What a caller may say about a load, and the environment variables that bear on it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..config import PointRange
from ..errors import DownloadError
from ..files import StrPath

MIRROR_VARIABLE = "DEPTHCONTRAST_MIRROR"


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load_model`."""

    branch: str | None = None
    revision: str | None = None
    cache_dir: StrPath | None = None
    token: str | bool | None = None
    local_files_only: bool = False
    force_download: bool = False
    lidar_input: str | None = None
    point_range: PointRange | None = None

    def offline_reason(self) -> str | None:
        """Why the network may not be used, if it may not."""
        reason = "local_files_only is set" if self.local_files_only else offline_variable()
        if reason and self.force_download:
            raise DownloadError(f"force_download needs the network, but {reason}")
        return reason

    def download_cache(self) -> Path:
        """The folder of converted downloads."""
        from huggingface_hub import constants

        root = self.cache_dir or os.environ.get("HF_HOME") or constants.HF_HOME
        return Path(root).expanduser() / "depthcontrast"


def offline_variable() -> str | None:
    """Says so if offline mode is on. huggingface_hub reads the variable only once, when it is imported."""
    from huggingface_hub import constants

    is_set = os.environ.get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES
    return "HF_HUB_OFFLINE is set" if is_set or constants.HF_HUB_OFFLINE else None
