"""Labelled scans, and measuring encoders on them."""
