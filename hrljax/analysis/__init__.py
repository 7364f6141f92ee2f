"""From a log to a policy with an honest value: what `hrljax fit` and `hrljax evaluate` print."""

from hrljax.analysis.evaluating import evaluate_log
from hrljax.analysis.fitting import LogFit, fit_log
from hrljax.analysis.summary import Summary

__all__ = ["LogFit", "Summary", "evaluate_log", "fit_log"]
