"""Reads scans in the formats that scanners and their tools write, and writes PLY."""

from .depth import depth_to_cloud
from .folders import find_scans
from .options import ReadOptions, read_point_cloud
from .ply_writer import write_ply

__all__ = ["ReadOptions", "depth_to_cloud", "find_scans", "read_point_cloud", "write_ply"]
