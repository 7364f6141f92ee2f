"""Checks to run on a learner of your own. Each raises `ConformanceError` with the cause."""

from hrljax.testing.common import ConformanceError, example_problem
from hrljax.testing.offline import check_offline_learner
from hrljax.testing.online import check_online_learner

__all__ = ["ConformanceError", "check_offline_learner", "check_online_learner", "example_problem"]
