"""Pretrained point, voxel and LiDAR encoders."""

from .cloud import PointCloud
from .encoder import DepthContrastEncoder
from .errors import DepthContrastError
from .feature_file import load_features, save_features
from .hub import list_models
from .io import depth_to_cloud, read_point_cloud
from .predictor import Predictor
from .result import ScanFeatures
from .structures import EncoderOutput, VoxelBatch
from .version import __version__

__all__ = [
    "DepthContrastEncoder",
    "DepthContrastError",
    "EncoderOutput",
    "PointCloud",
    "Predictor",
    "ScanFeatures",
    "VoxelBatch",
    "__version__",
    "depth_to_cloud",
    "list_models",
    "load_features",
    "read_point_cloud",
    "save_features",
]
