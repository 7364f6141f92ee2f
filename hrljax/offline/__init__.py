"""Learning from logged data, after Hu and Leung."""

from hrljax.offline.action_pevio import ActionPEVIO
from hrljax.offline.cautious import CautiousModel
from hrljax.offline.fit import Fit, OfflineLearner
from hrljax.offline.pevio import PEVIO, EstimatedOptions

__all__ = ["PEVIO", "ActionPEVIO", "CautiousModel", "EstimatedOptions", "Fit", "OfflineLearner"]
