"""The two U-Nets written on spconv's API, as its users would. `spconv` is its module, or spconv-triton's."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

_LIDAR_WIDTHS = (16, 32, 64, 64)


def _submanifold(spconv: ModuleType, inputs: int, outputs: int, level: int) -> nn.Module:
    return spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"level{level}")


def _residual_block(spconv: ModuleType, inputs: int, width: int, level: int, norm: str, eps: float) -> Any:
    return nn.ModuleDict(
        {
            "conv1": _submanifold(spconv, inputs, width, level),
            "conv2": _submanifold(spconv, width, width, level),
            **{f"{norm}{n}": nn.BatchNorm1d(width, eps) for n in (1, 2)},
        }
    )


def _run_block(block: nn.ModuleDict, x: Any, shortcut: Tensor) -> Tensor:
    conv1, conv2, norm1, norm2, *_ = block.values()
    hidden = x.replace_feature(norm1(conv1(x).features).relu_())
    return (norm2(conv2(hidden).features) + shortcut).relu_()


class PartA2Backbone(nn.Module):
    """`lidar_unet`: the layers of OpenPCDet's UNetV2, under their names there."""

    def __init__(self, spconv: ModuleType) -> None:
        super().__init__()

        def unit(conv: Any) -> nn.Module:
            return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps=1e-3), nn.ReLU())

        self.conv_input = unit(_submanifold(spconv, 4, 16, 1))
        for name in ("conv1", "conv5"):
            self.add_module(name, spconv.SparseSequential(unit(_submanifold(spconv, 16, 16, 1))))
        for n, width in enumerate(_LIDAR_WIDTHS, 1):
            self.add_module(f"conv_up_t{n}", _residual_block(spconv, width, width, n, "bn", 1e-3))
            self.add_module(f"conv_up_m{n}", unit(_submanifold(spconv, 2 * width, width, n)))
            if n > 1:
                finer, shared = _LIDAR_WIDTHS[n - 2], {"bias": False, "indice_key": f"down{n}"}
                down = spconv.SparseConv3d(finer, width, 3, 2, (int(n < 4), 1, 1), **shared)
                convs = down, *(_submanifold(spconv, width, width, n) for _ in range(2))
                self.add_module(f"conv{n}", spconv.SparseSequential(*map(unit, convs)))
                self.add_module(f"inv_conv{n}", unit(spconv.SparseInverseConv3d(width, finer, 3, **shared)))

    def forward(self, x: Any) -> Tensor:
        x, skips = self.conv_input(x), {}
        for n in (1, 2, 3, 4):
            x = skips[n] = getattr(self, f"conv{n}")(x)
        for n in (4, 3, 2, 1):
            lateral = _run_block(getattr(self, f"conv_up_t{n}"), skips[n], skips[n].features)
            joined = torch.cat([x.features, lateral], 1)
            merged = getattr(self, f"conv_up_m{n}")(x.replace_feature(joined))
            x = merged.replace_feature(merged.features + joined[:, ::2] + joined[:, 1::2])
            x = getattr(self, f"inv_conv{n}" if n > 1 else "conv5")(x)
        return x.features


class Res16UNet(nn.Module):
    """`sparse_unet`, under the same names. The grid must be a multiple of 16 cells."""

    def __init__(
        self, spconv: ModuleType, stem: int, stage_widths: list[int], block_counts: list[int]
    ) -> None:
        super().__init__()
        self.conv0p1s1, self.bn0 = _submanifold(spconv, 3, stem, 0), nn.BatchNorm1d(stem)
        self.entries: list[tuple[nn.Module, nn.Module]] = []
        widths = (stem, *stage_widths)
        for n, (previous, width, blocks) in enumerate(
            zip(widths, stage_widths, block_counts, strict=False), 1
        ):
            if n <= 4:
                level, entering, skip, names = n, previous, 0, (f"conv{n}p{2 ** (n - 1)}s2", f"bn{n}")
                conv = spconv.SparseConv3d(previous, entering, 2, 2, bias=False, indice_key=f"down{n}")
            else:
                level, entering, skip = 8 - n, width, widths[8 - n]
                names = (f"convtr{n - 1}p{2 ** (9 - n)}s2", f"bntr{n - 1}")
                conv = spconv.SparseInverseConv3d(
                    previous, entering, 2, bias=False, indice_key=f"down{9 - n}"
                )
            self.entries.append((conv, nn.BatchNorm1d(entering)))
            for name, module in zip(names, self.entries[-1], strict=True):
                self.add_module(name, module)
            inputs = [entering + skip, *[width] * (blocks - 1)]
            stage = [_residual_block(spconv, channels, width, level, "norm", 1e-5) for channels in inputs]
            if inputs[0] != width:
                stage[0]["downsample"] = nn.Sequential(
                    nn.Linear(inputs[0], width, False), nn.BatchNorm1d(width)
                )
            self.add_module(f"block{n}", nn.ModuleList(stage))

    def forward(self, x: Any) -> Tensor:
        x = self.conv0p1s1(x)
        x, skips = x.replace_feature(self.bn0(x.features).relu_()), []
        for n, (conv, norm) in enumerate(self.entries, 1):
            if n <= 4:
                skips.append(x.features)
            x = conv(x)
            features = norm(x.features).relu_()
            x = x.replace_feature(features if n <= 4 else torch.cat([features, skips.pop()], 1))
            for block in getattr(self, f"block{n}"):
                shortcut = block["downsample"](x.features) if "downsample" in block else x.features
                x = x.replace_feature(_run_block(block, x, shortcut))
        return x.features


def load_weights(peer: nn.Module, state: dict[str, Tensor]) -> None:
    """Loads our state dict, whose (K, Cin, Cout) kernels become (Cout, kz, ky, kx, Cin)."""
    shapes = {key: value.shape for key, value in peer.state_dict().items()}
    peer.load_state_dict(
        {
            key: (value.permute(2, 0, 1) if value.ndim == 3 else value).reshape(shapes[key])
            for key, value in state.items()
        }
    )
