"""Confidence widths, radii and intervals."""

from hrljax.confidence.kl import kl_lower, kl_upper
from hrljax.confidence.widths import Evidence, Width, bernstein, best, hoeffding

__all__ = ["Evidence", "Width", "bernstein", "best", "hoeffding", "kl_lower", "kl_upper"]
