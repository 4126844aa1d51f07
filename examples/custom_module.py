"""Trains an encoder inside your own module, with autocast and DistributedDataParallel.

    python examples/custom_module.py
    torchrun --standalone --nproc-per-node 2 examples/custom_module.py

The task is to tell spheres from cubes. Put your own scans in place of `draw_shapes`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

from depthcontrast_hub import DepthContrastEncoder, VoxelBatch


class ShapeClassifier(nn.Module):
    def __init__(self, encoder: DepthContrastEncoder, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.network.pooled_channels, classes)

    def forward(self, batch: Tensor | VoxelBatch) -> Tensor:
        return self.head(self.encoder(batch).pooled)


def draw_shapes(count: int) -> tuple[Tensor, Tensor]:
    """(count, 512, 3) points on spheres and cubes in turn, and their (count,) labels."""
    labels = torch.arange(count) % 2
    points = torch.randn(count, 512, 3)
    size = torch.where(labels[:, None] == 0, points.norm(dim=2), points.abs().amax(2))
    return points / size[..., None], labels


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains an encoder inside another module.")
    parser.add_argument("--model", default="pointnet2_1x_sim")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=4, help="scans per process")
    options = parser.parse_args()

    rank, has_gpu = int(os.environ.get("RANK", 0)), torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if has_gpu else "cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    torch.manual_seed(rank)

    encoder = DepthContrastEncoder.from_pretrained(options.model)
    classifier = ShapeClassifier(encoder, classes=2).to(device).train()  # from_pretrained gives eval mode.
    model: nn.Module = classifier
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if has_gpu else "gloo")
        model = nn.parallel.DistributedDataParallel(classifier)
    optimizer = torch.optim.AdamW(classifier.head.parameters(), lr=1e-3)
    optimizer.add_param_group({"params": encoder.parameters(), "lr": 1e-4})

    for step in range(1, options.steps + 1):
        clouds, labels = draw_shapes(options.batch_size)
        batch = encoder.preprocess(clouds)
        with torch.autocast(device.type, torch.bfloat16):
            loss = nn.functional.cross_entropy(model(batch), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    checksum = sum(weight.double().sum().item() for weight in encoder.parameters())
    print(f"rank {rank}: the encoder's weights sum to {checksum!r}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
