"""The model card that is saved beside the weights."""

from __future__ import annotations

import hashlib
import json
import re

from ..config import EncoderConfig
from .config_file import LIBRARY_NAME
from .registry import AUTHORS_CREDIT, AUTHORS_LICENSE, AUTHORS_LICENSE_URL, input_kind

# The Hub rejects a card whose licence it does not know, so any other is declared as "other".
_HUB_LICENSES = {
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "mpl-2.0", "gpl-3.0", "agpl-3.0", "cc0-1.0"),
    *("cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "cc-by-nc-nd-4.0"),
}


def render_card(config: EncoderConfig) -> str:
    """A card in Hugging Face's format. Free text appears only as JSON inside code blocks."""
    licence = (config.license or "unknown").lower()
    preprocessing = {
        name: value for name, value in vars(config).items() if name not in ("license", "provenance")
    }
    frame = "in the sensor's frame" if config.is_lidar else "with any origin"
    return _seal(f"""---
library_name: {LIBRARY_NAME}
license: {licence if licence in _HUB_LICENSES or licence == "unknown" else "other"}
pipeline_tag: feature-extraction
tags:
- point-cloud
- depthcontrast
- {config.architecture}
---

# DepthContrast encoder: {config.architecture}

Computes features of 3D scans, per point and per scan.

```python
from depthcontrast_hub import DepthContrastEncoder

encoder = DepthContrastEncoder.from_pretrained("path/to/this/folder")  # or its repository id
result = encoder.extract_features("scan.ply")
```

## Input

{input_kind(config.architecture)}: metres, z up, {frame}.

{_json_block(preprocessing)}

## Provenance

{_json_block(config.provenance) if config.provenance else "Not recorded."}

## Licence

{_licence_terms(config)}

## Method

{AUTHORS_CREDIT}.

""")


def is_unedited(card: str) -> bool:
    """Whether this is a generated card that nobody has changed, and so may be replaced."""
    return card == _seal(card.rpartition("<!--")[0])


def _seal(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{text}<!-- Generated card {digest}. Once edited, it is kept when the model is saved again. -->\n"


def _licence_terms(config: EncoderConfig) -> str:
    published = f"[CC BY-NC 4.0]({AUTHORS_LICENSE_URL}): non-commercial use only, with credit"
    if config.license == AUTHORS_LICENSE:
        return f"{published}. Keep the provenance above with any copy or adaptation."
    if config.license is None:
        return f"Not recorded. Weights that derive from the paper's published checkpoints are {published}."
    return _json_block(config.license)


def _json_block(value: object) -> str:
    # JSON escapes line breaks, so no line can close the fence. The long fence also holds in lax renderers.
    text = json.dumps(value, indent=2)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}json\n{text}\n{fence}"
