"""Learning by playing: FH-SMDP-UCRL, its rivals, two-phase learning, and exact regret."""

from hrljax.online.driver import Run, run
from hrljax.online.experience import Episode
from hrljax.online.induction import Plan
from hrljax.online.learner import LazyLearner, OnlineLearner
from hrljax.online.loops import RunState
from hrljax.online.posterior import PosteriorSampling
from hrljax.online.qlearning import QLearning
from hrljax.online.statistics import Room, Statistics
from hrljax.online.support import known_support
from hrljax.online.ucbvi import UCBVI
from hrljax.online.ucrl import UCRL, extended_value_iteration, optimistic_mean

__all__ = [
    "UCBVI",
    "UCRL",
    "Episode",
    "LazyLearner",
    "OnlineLearner",
    "Plan",
    "PosteriorSampling",
    "QLearning",
    "Room",
    "Run",
    "RunState",
    "Statistics",
    "extended_value_iteration",
    "known_support",
    "optimistic_mean",
    "run",
]
