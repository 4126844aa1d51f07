"""`depthcontrast list`"""

from dataclasses import dataclass
from pathlib import Path

from ..hub import registry
from ..hub.cache import cached_folder
from ..hub.folder import WEIGHTS_FILE
from ..hub.options import LoadOptions


@dataclass(frozen=True)
class Command:
    """Show each pretrained model's input, size and licence, and whether it is on disk."""

    cache_dir: Path | None = None
    """Where downloads are kept, if not under HF_HOME."""

    def run(self) -> None:
        rows = [("name", "input", "size", "licence", "on disk")]
        for name, entry in registry.MODELS.items():
            size = f"{registry.PARAMETERS[entry.architecture]}M parameters"
            kind = registry.input_kind(entry.architecture)
            rows.append((name, kind, size, entry.license, self._on_disk(name)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def _on_disk(self, name: str) -> str:
        entry = registry.MODELS[name]
        if isinstance(entry, registry.Bundled):
            folder, how = registry.BUNDLED_FOLDER / name, "bundled"
        else:
            folder, how = cached_folder(entry, LoadOptions(cache_dir=self.cache_dir)), "cached"
        weights = folder / WEIGHTS_FILE
        return f"yes ({how}, {weights.stat().st_size / 1e6:.0f} MB)" if weights.exists() else "no"
