"""The three forms of reward. `MDP` checks them and gives them a step axis."""

from typing import Any

import equinox as eqx

from hrljax.core import checks
from hrljax.core.checks import Table


class FixedReward(eqx.Module):
    """A reward that the step, state and action decide. `MDP` makes one from a plain array."""

    mean: Any


class Bernoulli(eqx.Module):
    """A reward of 0 or 1 with the given mean, `[S, A]` or `[H, S, A]`."""

    mean: Any


class OutcomeReward(eqx.Module):
    """A reward for each outcome, shaped like the transition's probabilities."""

    values: Any


Reward = FixedReward | Bernoulli | OutcomeReward
_AXES = ("step", "state", "action", "outcome")


def read_reward(reward: Reward, horizon: int, shape: tuple[int, ...]) -> Table:
    """The reward's table, with a step axis, for a transition of the given shape."""
    _, states, actions, outcomes = shape
    axes = {"step": horizon, "state": states, "action": actions}
    if isinstance(reward, OutcomeReward):
        return checks.shaped("reward", reward.values, **axes, outcome=outcomes)
    return checks.shaped("reward", reward.mean, **axes)


def check_reward(reward: Reward, table: Table, unused: Table) -> Table:
    """Check a reward's table, after setting the `[S, A]` pairs that never pay to 0."""
    xp = checks.namespace(table, unused)
    axes = _AXES[: table.ndim]
    table = xp.where(unused.reshape(1, *unused.shape, *[1] * (table.ndim - 3)), 0, table)
    if isinstance(reward, Bernoulli):
        return checks.chances("Bernoulli reward", axes, table)
    return checks.checked("reward", axes, abs(table) < float("inf"), table, "is {}, not finite")


def reward_limits(
    reward: Reward, table: Table, probability: Table, unused: Table, declared: Table | None
) -> Table:
    """`[low, high]`: the declared range once checked, or the extremes that can occur and 0."""
    xp = checks.namespace(table, probability, unused, declared)
    lowest = highest = table
    possible = ~unused[None]
    if isinstance(reward, Bernoulli):
        lowest, highest = xp.floor(table), xp.ceil(table)
    if isinstance(reward, OutcomeReward):
        possible = possible[..., None] & (probability > 0)
    if declared is None:
        return xp.stack(
            [
                xp.where(possible, lowest, 0).min(initial=0),
                xp.where(possible, highest, 0).max(initial=0),
            ]
        )
    low, high = declared.astype(table.dtype)
    sampled = xp.where(lowest < low, lowest, highest)
    ok = ~possible | ((lowest >= low) & (highest <= high))
    shown = f"({low:g}, {high:g})" if xp.__name__ == "numpy" else ""
    fault = f"can be {{}}, outside the reward_range {shown}"
    checks.require("reward", _AXES[: table.ndim], ok, sampled, fault)
    return xp.where(ok.all(), declared, float("nan"))
