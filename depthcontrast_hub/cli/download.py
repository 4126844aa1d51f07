"""`depthcontrast download`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from ..errors import InputError
from ..hub import prefetch


@dataclass(frozen=True)
class Command:
    """Fetch and check models now, so that they load offline later."""

    models: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="MODEL ...")]
    """Model names, Hugging Face repository ids or URLs."""
    revision: str | None = None
    """An epoch such as ep300, or a repository's branch, tag or commit."""
    cache_dir: Path | None = None
    """Where downloads are kept, if not under HF_HOME."""
    force: bool = False
    """Download again even if the model is cached."""

    def run(self) -> None:
        if not self.models:
            raise InputError("name at least one model; `depthcontrast list` shows them")
        for model in self.models:
            found = prefetch(
                model, revision=self.revision, cache_dir=self.cache_dir, force_download=self.force
            )
            print(f"{model} is ready ({' and '.join(config.architecture for config in found)})")
