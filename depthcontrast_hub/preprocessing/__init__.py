"""From a caller's cloud to what a network takes: scan, then views, then a batch."""

from .scan import Cloud, Scan, prepare_scan
from .views import View, collate, make_view

__all__ = ["Cloud", "Scan", "View", "collate", "make_view", "prepare_scan"]
