"""Colours for features, and pictures of coloured clouds."""

from .colours import nearest_point, pca_colours, similarity, similarity_colours
from .render import render

__all__ = ["nearest_point", "pca_colours", "render", "similarity", "similarity_colours"]
