"""Sparse convolution: voxel keys, the maps between levels, and the products over those maps.

Every kernel is stored as (K, Cin, Cout), with x running fastest: the slot of the offset (dx, dy, dz) from
the window's lowest corner is `dx + size * dy + size**2 * dz`.

`plain` defines each operation in torch. `cpu` and `gpu` offer the same functions, and `backend` picks.
"""
