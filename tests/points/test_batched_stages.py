"""A GPU pools, joins and scores an unpadded batch at once, which must equal doing so scan by scan."""

import pytest
import torch
from support.point_oracles import cloud

from depthcontrast_hub import DepthContrastEncoder, predictor
from depthcontrast_hub.ops import dispatch
from depthcontrast_hub.predictor_config import PredictorConfig
from depthcontrast_hub.stages import group_scans, join_stages, pool_scan, pool_stages, split_scans
from depthcontrast_hub.structures import EncoderOutput, Stage

LAYERS = ("sa1", "sa2", "fp2")


def output_at(xyz):
    stages = {
        name: Stage(xyz[:, :count], torch.randn(2, count, width, device=xyz.device, requires_grad=True))
        for name, count, width in zip(LAYERS, (12, 5, 5), (128, 256, 512), strict=True)
    }
    return EncoderOutput(torch.empty(0), stages["fp2"].features, stages["fp2"].xyz, stages)


@pytest.mark.parametrize("padded", [False, True])
def test_pooling_and_joining(device, padded):
    xyz = cloud("scattered", 2, 12).to(device)
    if padded:
        xyz[1, 8:] = xyz[1, :4]
    output, queries = output_at(xyz), xyz[:, :7] + 0.1
    at_once = dispatch.uses_triton(xyz) and not padded
    assert len(group_scans(output, LAYERS, queries)) == (1 if at_once else 2)
    alone = [pool_scan(stages) for stages in split_scans(output, LAYERS)]
    torch.testing.assert_close(pool_stages(output, LAYERS), torch.stack(alone))
    torch.testing.assert_close(
        join_stages(output, LAYERS, queries), join_stages(output, LAYERS, list(queries))
    )


def test_segmentation_scores_and_their_gradients(device, monkeypatch):
    xyz = cloud("scattered", 2, 12).to(device)
    output, queries = output_at(xyz), xyz[:, :7] + 0.1
    monkeypatch.setattr(predictor, "forward_as_served", lambda network, batch: output)
    encoder = DepthContrastEncoder.from_architecture("pointnet2_1x").to(device)
    model = predictor.Predictor(encoder, PredictorConfig("segmentation", ("a", "b"), LAYERS)).eval()
    features = [stage.features for stage in output.stages.values()]
    together, alone = (
        (scores, *torch.autograd.grad(scores.square().sum(), features))
        for scores in (model(xyz, queries), model(xyz, list(queries)))
    )
    torch.testing.assert_close(together, alone)
