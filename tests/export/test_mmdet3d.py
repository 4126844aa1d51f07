"""The mmdet3d export with its printed config changes, run on mmdet3d under an older interpreter."""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest
import torch
from support.checkpoints import random_model

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.export import export_weights

SCRIPT = Path(__file__).parents[1] / "support" / "mmdet3d_process.py"


@pytest.mark.parametrize(
    ("architecture", "detector"), [("pointnet2_2x", "votenet"), ("pointnet2_msg", "point_rcnn")]
)
@torch.no_grad()
def test_mmdet3d_computes_the_same_features_from_the_export(tmp_path, peer_python, architecture, detector):
    model = random_model(architecture)
    encoder = DepthContrastEncoder.from_weights(*model)
    instructions = export_weights(*model, "mmdet3d", tmp_path / "out.pth")
    changes = textwrap.dedent("\n".join(re.findall(r"^    .*", instructions, re.MULTILINE)))
    (tmp_path / "changes.txt").write_text(changes)
    points = torch.rand(1, 5000, encoder.network.in_channels, generator=torch.Generator().manual_seed(0))
    points[..., :3] *= 3
    torch.save(points, tmp_path / "points.pt")

    subprocess.run([peer_python, SCRIPT, tmp_path, detector], check=True, timeout=300)
    expected = encoder(points).features
    assert expected.std(1).max() > 0.01
    torch.testing.assert_close(torch.load(tmp_path / "features.pt"), expected, atol=3e-4, rtol=1e-4)
