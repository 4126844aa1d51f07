"""facebookresearch/votenet."""

from ..config import EncoderConfig
from ..hub.original_layout import to_original
from .target import INDOOR_POINT_NETWORKS, Converted, Target, Weights, point_widths


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    stages, decoder = point_widths(weights)
    inputs = ["input_feature_dim", *(widths[-1] for widths in stages)]
    encoder = "\n".join(
        f"    sa{number}: mlp=[{inputs[number - 1]}, {', '.join(map(str, widths))}]"
        for number, widths in enumerate(stages, 1)
    )
    return Converted(
        {"model_state_dict": {f"backbone_net.{k}": v for k, v in to_original(config, weights).items()}},
        f"""\
In models/backbone_module.py, set:
{encoder}
    fp1: mlp=[{stages[3][-1] + stages[2][-1]}, {decoder}, {decoder}]
    fp2: mlp=[{decoder + stages[1][-1]}, {decoder}, {decoder}]
In models/votenet.py, use:
    VotingModule(self.vote_factor, {decoder})
    ProposalModule(..., seed_feat_dim={decoder})
Run train.py with --no_height and without --use_color.
--checkpoint_path resumes a whole detector, so load the backbone yourself once `net` is built:
    result = net.load_state_dict(torch.load(FILE)["model_state_dict"], strict=False)
    assert not result.unexpected_keys and not any("backbone_net" in key for key in result.missing_keys)""",
    )


TARGET = Target(_convert, INDOOR_POINT_NETWORKS, "VoteNet's backbone is a single-scale PointNet++")
