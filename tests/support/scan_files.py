"""Small scans, and the files that other tools would write for them."""

import io
import struct
import zipfile
import zlib

import numpy as np
from PIL import Image

_PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "ushort", "i4": "int"}


def room_points(count=200, seed=0):
    """(xyz float32 rounded to millimetres, rgb uint8)."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform((-3, -2, 0), (3, 2, 2.5), (count, 3)).round(3).astype(np.float32)
    return xyz, rng.integers(0, 256, (count, 3), dtype=np.uint8)


def sweep_points(count=2000, seed=0):
    """(N, 4) float32 x y z intensity around a sensor at the origin."""
    rng = np.random.default_rng(seed)
    angle, reach = rng.uniform(0, 2 * np.pi, count), 3 + rng.exponential(12, count).clip(0, 80)
    columns = reach * np.cos(angle), reach * np.sin(angle), rng.normal(-1.5, 0.4, count), rng.random(count)
    return np.stack(columns, axis=1).astype(np.float32)


def depth_image(height=48, width=64, seed=0):
    """(H, W) uint16 millimetres of a rough, slanted wall."""
    rough = np.random.default_rng(seed).integers(0, 300, (height, width))
    return (1500 + np.linspace(0, 2000, width).astype(int) + rough).astype(np.uint16)


def image_bytes(array, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, kind)
    return buffer.getvalue()


def _text_rows(columns):
    return "".join(" ".join(map(str, row)) + "\n" for row in zip(*columns.values(), strict=True)).encode()


def ply_bytes(columns, encoding="binary_little_endian", polygons=()):
    header = ["ply", f"format {encoding} 1.0", f"element vertex {len(next(iter(columns.values())))}"]
    header += [f"property {_PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    header += [f"element face {len(polygons)}", "property list uchar int vertex_indices", "end_header\n"]
    if encoding == "ascii":
        faces = "".join(" ".join(map(str, (len(face), *face))) + "\n" for face in polygons)
        return "\n".join(header).encode() + _text_rows(columns) + faces.encode()
    order = ">" if "big" in encoding else "<"
    dtype = [(name, values.dtype.newbyteorder(order)) for name, values in columns.items()]
    faces = b"".join(struct.pack(f"{order}B{len(face)}i", len(face), *face) for face in polygons)
    return "\n".join(header).encode() + np.rec.fromarrays(list(columns.values()), dtype).tobytes() + faces


def pcd_bytes(columns, encoding="binary", height=1):
    arrays = list(columns.values())
    count = len(arrays[0])
    header = (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {' '.join(columns)}\n"
        f"SIZE {' '.join(str(values.itemsize) for values in arrays)}\n"
        f"TYPE {' '.join(values.dtype.kind.upper() for values in arrays)}\nCOUNT{' 1' * len(arrays)}\n"
        f"WIDTH {count // height}\nHEIGHT {height}\nPOINTS {count}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + _text_rows(columns)
    if encoding == "binary":
        return header + np.rec.fromarrays(arrays).tobytes()
    plain = b"".join(values.tobytes() for values in arrays)
    runs = (plain[start : start + 32] for start in range(0, len(plain), 32))
    literals = b"".join(bytes([len(run) - 1]) + run for run in runs)  # Valid LZF that compresses nothing.
    return header + struct.pack("<II", len(literals), len(plain)) + literals


def axes(xyz):
    return dict(zip("xyz", xyz.T, strict=True))


def sens_bytes(frames, depth_intrinsics, colour_intrinsics, colour_codec=1, depth_codec=1):
    """A ScanNet recording of (depth uint16, colour uint8) frames."""

    def camera(fx, fy, cx, cy):
        return np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0], [0, 0, 0, 1]], "<f4").tobytes()

    identity = np.eye(4, dtype="<f4").tobytes()
    sizes = (*frames[0][1].shape[1::-1], *frames[0][0].shape[::-1])
    parts = [struct.pack("<IQ", 4, 6), b"sensor", camera(*colour_intrinsics), identity]
    parts += [camera(*depth_intrinsics), identity]
    parts.append(struct.pack("<2i4IfQ", colour_codec, depth_codec, *sizes, 1000, len(frames)))
    for depth, colour in frames:
        colour = (
            image_bytes(colour, "PNG" if colour_codec == 1 else "JPEG") if colour_codec else colour.tobytes()
        )
        depth = zlib.compress(depth.tobytes()) if depth_codec else depth.tobytes()
        parts += [identity, struct.pack("<4Q", 0, 0, len(colour), len(depth)), colour, depth]
    return b"".join(parts)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
