"""Learning by playing: FH-SMDP-UCRL, its rivals, two-phase learning, and exact regret."""

from hrljax.core.subtasks import Subtask
from hrljax.online.compiled import Run
from hrljax.online.driver import run
from hrljax.online.experience import Episode
from hrljax.online.induction import Plan
from hrljax.online.learner import LazyLearner, OnlineLearner
from hrljax.online.loops import RunState
from hrljax.online.phases import TwoPhaseRun, learn_options, solve_subtasks, two_phase
from hrljax.online.posterior import PosteriorSampling
from hrljax.online.qlearning import QLearning
from hrljax.online.support import known_support
from hrljax.online.ucbvi import UCBVI, empirical_plan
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
    "Run",
    "RunState",
    "Subtask",
    "TwoPhaseRun",
    "empirical_plan",
    "extended_value_iteration",
    "known_support",
    "learn_options",
    "optimistic_mean",
    "run",
    "solve_subtasks",
    "two_phase",
]
