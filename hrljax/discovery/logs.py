"""Options from a log that has been read, under the user's labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from hrljax.analysis.certificate import certify
from hrljax.analysis.summary import assumptions_of
from hrljax.core import Options, Policy
from hrljax.discovery import reports
from hrljax.discovery.certified import from_data
from hrljax.io import Log, LogProblem, save
from hrljax.offline import ActionPEVIO


@dataclass(frozen=True, eq=False)
class LogDiscovery:
    """Options found in a log. The bounds all hold together, with chance `1 - delta`.

    Attributes:
        options: numbered as the log's `states` and `actions` are. To use them on the same log,
            `save` and `load` them: only the file records that they came from a log.
        log: the log.
        lower_bound: on the value of the best policy over the options, or `None`.
        unrounded_bound: the same before any rounding.
        flat_bound: the same for primitive actions.
        no_bound_reason: why there is no bound, if there is none.
        learned_nothing: whether the search saw no way to beat the least possible return.
        cost: the price of a decision that was used.
        history: `[steps]`, the pessimistic `value - cost * decisions` from the logged starts.
        assumptions: what the bounds rest on.
    """

    options: Options
    log: Log
    lower_bound: float | None
    unrounded_bound: float | None
    flat_bound: float | None
    no_bound_reason: str | None
    learned_nothing: bool
    cost: float
    history: np.ndarray
    assumptions: tuple[str, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options with the log's labels, for `hrljax fit --options` and for studies."""
        notes = {"discovered_from_log": True, "cost": self.cost, "lower_bound": self.lower_bound}
        labels = self.log.states, self.log.actions
        save(path, self.options, state_labels=labels[0], action_labels=labels[1], notes=notes)


def from_log(
    key: Array,
    log: Log,
    horizon: int,
    num_options: int = 4,
    cost: Any = None,
    *,
    reward_range: Sequence[float] | None = None,
    return_range: Sequence[float] | None = None,
    stationary: bool = False,
    start: Any = None,
    delta: float = 0.05,
    rounded: bool = False,
    **settings: Any,
) -> LogDiscovery:
    """`from_data` for a log, whose start law and states are not known beforehand.

    Args:
        key: draws the first parameters.
        log: a log of steps, from `read_log`.
        horizon: the steps to plan over.
        num_options: how many options to find.
        cost: the price of one decision, by default that of `from_data`.
        reward_range: `(low, high)` for every reward, logged or not. Without it there is no bound.
        return_range: `(low, high)` for the return from any step and state, if known.
        stationary: whether dynamics and rewards are known not to depend on the step.
        start: the label of the state in which episodes start, if it is known.
        delta: the chance with which the bounds may fail.
        rounded: whether to make the options deterministic.
        settings: of the search, such as `steps` and `scale`, as for `from_data`.
    """
    declared: dict[str, Any] = {"reward_range": reward_range, "return_range": return_range}
    problem = LogProblem.of(log, horizon, **declared, stationary=stationary, start=start)
    if log.has_options:
        raise ValueError(
            f"{log.origin.name} holds option decisions, but new options can be found only in a "
            "log of primitive steps"
        )
    states, actions = len(log.states), len(log.actions)
    # The task's last action stands for the unknown, and no option may take it.
    real = np.arange(problem.task.num_actions) < actions
    task = problem.task.with_fields(allowed=np.tile(real, (problem.task.num_states, 1)))
    counts: Any = problem.data(certain=True)
    shared: dict[str, Any] = {"delta": delta, "pool": problem.pooled, "worst": "floor"}
    found = from_data(key, task, counts, num_options, cost, **shared, **settings)
    policy = found.fit.policy
    if rounded:
        sure = task.with_fields(options=reports.rounded(found.options))
        policy = ActionPEVIO("lower", **shared).fit(sure, counts).policy

    def bound(policy: Policy) -> float | None:
        return certify(problem, policy, None, delta, 0).bound

    certificate = certify(problem, policy, None, delta, 0)
    tables = (
        np.asarray(t)[0, 0, :states] for t in (policy.options.policy, policy.options.termination)
    )
    return LogDiscovery(
        options=Options(next(tables)[..., :actions], next(tables)),
        log=log,
        lower_bound=certificate.bound,
        unrounded_bound=bound(found.fit.policy) if rounded else certificate.bound,
        flat_bound=bound(found.flat.policy),
        no_bound_reason=certificate.reason,
        learned_nothing=bool(found.learned_nothing),
        cost=float(found.cost),
        history=np.asarray(found.history),
        assumptions=tuple(assumptions_of(problem)),
    )
