"""The records, their validation, the two forms of transition, and `batched`."""

from hrljax.core.batching import batched
from hrljax.core.counts import Counts
from hrljax.core.episodes import Episodes
from hrljax.core.mdp import MDP
from hrljax.core.option_counts import OptionCounts
from hrljax.core.option_episodes import OptionEpisodes
from hrljax.core.options import Options
from hrljax.core.policy import Policy
from hrljax.core.rewards import Bernoulli, OutcomeReward
from hrljax.core.sparse_counts import SparseCounts
from hrljax.core.stacking import stack
from hrljax.core.task import Task
from hrljax.core.transitions import Sparse

__all__ = [
    "MDP",
    "Bernoulli",
    "Counts",
    "Episodes",
    "OptionCounts",
    "OptionEpisodes",
    "Options",
    "OutcomeReward",
    "Policy",
    "Sparse",
    "SparseCounts",
    "Task",
    "batched",
    "stack",
]
