"""Learning from logged data, after Hu and Leung."""

from hrljax.offline.fit import Fit, OfflineLearner
from hrljax.offline.pevio import PEVIO

__all__ = ["PEVIO", "Fit", "OfflineLearner"]
