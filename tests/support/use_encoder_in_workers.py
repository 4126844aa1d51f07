"""`python use_encoder_in_workers.py START_METHOD [CHECKOUT]` compares workers' embeddings with its own.

With CHECKOUT, the encoder comes from torch.hub and the package is not importable otherwise.
"""

import multiprocessing
import sys
from functools import partial

import torch
from torch.utils.data import DataLoader

torch.set_num_threads(2)
CLOUD = torch.rand(300, 3, generator=torch.Generator().manual_seed(0))
CHECKOUT = sys.argv[2] if len(sys.argv) > 2 else None


def embed(encoder, cloud):
    return (encoder or MODULE_LEVEL_ENCODER).extract_features(cloud).embedding.tolist()


class Embeddings:
    def __init__(self, encoders):
        self.encoders = encoders

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return embed(self.encoders[0], CLOUD)


def check_embedding(actual, encoder):
    torch.testing.assert_close(
        torch.tensor(actual), torch.tensor(embed(encoder, CLOUD)), atol=1e-4, rtol=1e-4
    )


class InstallationBlocker:
    """Hides an installed copy of the package, in this process and in workers, which import this module."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "depthcontrast_hub" and CHECKOUT not in sys.path:
            raise ModuleNotFoundError(name)


if CHECKOUT:
    sys.path = [path for path in sys.path if path != CHECKOUT]
    sys.meta_path.insert(0, InstallationBlocker)
    load_encoder = partial(torch.hub.load, CHECKOUT, source="local")
else:
    from depthcontrast_hub import DepthContrastEncoder

    load_encoder = DepthContrastEncoder.from_pretrained
    MODULE_LEVEL_ENCODER = load_encoder("pointnet2_1x_sim")
    embed(None, CLOUD)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) as pool:
        # Together they hold more tensors than forkserver can pass file descriptors.
        encoders = [load_encoder(name) for name in ("sparse_unet_small_sim", "lidar_unet_sim")]
        for encoder in [encoders[0]] if CHECKOUT else [None, encoders[0]]:
            check_embedding(pool.apply(embed, (encoder, CLOUD)), encoder)
    (embedding,) = DataLoader(Embeddings(encoders), None, num_workers=1, multiprocessing_context=context)
    check_embedding(embedding, encoders[0])
