"""Bootstrap resamples of a mean over replicates, at a cost linear in their number."""

from functools import lru_cache

import numpy as np

RESAMPLES = 2000
# Past this many replicates, equal batches of them are resampled in their place. Replicates are
# independent, so the batches are too, and their mean has the same law.
MOST_UNITS = 1024


def resampled_means(values: np.ndarray, drop_failed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The means `[...]` of `values [..., replicate]`, and bootstrap means `[..., RESAMPLES]`.

    Every call draws the same resamples, so results repeat and curves keep their correlation.
    A row with a NaN gives NaN throughout, unless `drop_failed`.
    """
    values = values.astype(np.float64)
    kept = ~np.isnan(values) if drop_failed else np.ones(values.shape, bool)
    values[~kept] = 0.0
    units = min(values.shape[-1], MOST_UNITS)
    starts = np.arange(units) * values.shape[-1] // units
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = np.add.reduceat(values, starts, axis=-1)
        counts = np.add.reduceat(kept, starts, axis=-1, dtype=np.float64)
        mean = sums.sum(-1) / counts.sum(-1)
        resampled = (sums @ _weights(units)) / (counts @ _weights(units))
    # One replicate says nothing about the spread.
    resampled = np.where(counts.sum(-1, keepdims=True) > 1, resampled, np.nan)
    return mean, np.where(np.isfinite(mean)[..., None], resampled, mean[..., None])


def interval(resampled: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval over the last axis, from the resamples that are not NaN."""
    check_level(level)
    ordered = np.sort(resampled, axis=-1)  # NaN sorts last
    last = np.maximum((~np.isnan(ordered)).sum(-1, keepdims=True) - 1, 0)
    outside = np.floor(last * (1 - level) / 2).astype(int)
    low, high = (np.take_along_axis(ordered, at, -1)[..., 0] for at in (outside, last - outside))
    return low, high


def check_level(level: float) -> None:
    """Refuse a confidence level given in percent."""
    if not 0 < level < 1:
        raise ValueError(f"level is {level}, and must lie between 0 and 1, such as 0.95.")


@lru_cache(maxsize=4)
def _weights(units: int) -> np.ndarray:
    """`[units, RESAMPLES]`: how often each resample draws each unit."""
    draws = np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return draws.T.astype(np.float64)
