"""Confidence widths, radii and intervals."""

from hrljax.confidence.widths import Evidence, Width, hoeffding

__all__ = ["Evidence", "Width", "hoeffding"]
