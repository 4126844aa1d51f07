"""Geometric and sparse operations, each with a CPU kernel and a GPU kernel chosen by device."""
