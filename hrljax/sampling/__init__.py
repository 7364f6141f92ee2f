"""Drawing data from a known model."""

from hrljax.sampling.counts import sample_counts
from hrljax.sampling.episodes import simulate
from hrljax.sampling.option_counts import sample_option_counts, sample_paired_counts

__all__ = ["sample_counts", "sample_option_counts", "sample_paired_counts", "simulate"]
