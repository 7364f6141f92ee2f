"""What an offline learner is, and what it returns."""

from typing import Any, Protocol

import equinox as eqx
from jax import Array

from hrljax.core import Policy, Task


class Fit(eqx.Module):
    """A learned policy with its pessimistic estimates.

    Attributes:
        value: the estimate from the start law.
        values: `[H + 1, S]` estimates.
        q: `[H, S, O]` estimates, `-inf` where an option cannot start.
        policy: greedy in `q`.
        certified: whether `value` is at most the policy's true value with chance `1 - delta`.
        visits: `[H, S, O]`, the samples behind each estimate.
        penalty: `[H, S, O]`, what was subtracted from each (Gamma).
    """

    value: Array
    values: Array
    q: Array
    policy: Policy
    certified: Array
    visits: Array
    penalty: Array


class OfflineLearner(Protocol):
    """Learns a policy from data, without seeing the true model."""

    def fit(self, task: Task, data: Any, key: Array) -> Fit: ...
