"""Drawing data from a known model."""

from hrljax.sampling.episodes import simulate

__all__ = ["simulate"]
