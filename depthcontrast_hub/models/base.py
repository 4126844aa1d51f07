"""What every network offers."""

from torch import nn


class Network(nn.Module):
    """A backbone whose forward pass maps a batch to an `EncoderOutput`.

    Attributes:
        stage_channels: the feature width of each stage, in the order computed.
        pooled_channels: the width of `EncoderOutput.pooled`.
    """

    stage_channels: dict[str, int]
    pooled_channels: int
