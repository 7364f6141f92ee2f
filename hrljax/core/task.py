"""What a learner knows about a problem before it sees any data."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from hrljax.core import checks
from hrljax.core.arrays import is_concrete, nan_unless
from hrljax.core.checks import AnyArray
from hrljax.core.mdp import (
    MDP,
    FixedReward,
    read_initial,
    read_masks,
    read_range,
    read_return_range,
)
from hrljax.core.option_checks import check_options, check_single, check_sizes
from hrljax.core.options import Options
from hrljax.core.record import Record, one_line


class Task(Record):
    """A problem without its dynamics and rewards. `Task.of` makes one from a model.

    Args:
        options: the options to learn with.
        initial: the `[S]` start law, or a state number.
        horizon: the number of steps, H.
        reward_range: `(low, high)`, which must hold for every reward, seen or not.
        return_range: `(low, high)` for the return from any step, if tighter limits are known.
        allowed: `[S, A]`, the actions that may be taken.
        terminal: `[S]`, the states that absorb and pay 0.
        stationary: whether the dynamics and rewards are known not to depend on the step.
        fixed_rewards: whether the step, state and action are known to decide the reward.
    """

    options: Options
    initial: Array
    reward_range: Array
    return_range: Array
    allowed: Array
    terminal: Array
    discount: Array
    horizon: int = eqx.field(static=True)
    stationary: bool = eqx.field(static=True)
    fixed_rewards: bool = eqx.field(static=True)

    def __init__(
        self,
        options: Options,
        initial: ArrayLike,
        horizon: int,
        *,
        reward_range: ArrayLike,
        return_range: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        stationary: bool = False,
        fixed_rewards: bool = False,
    ) -> None:
        self.horizon = checks.whole_number("horizon", horizon)
        checks.instance("options", options, Options)
        states, actions = options.num_states, options.num_actions
        check_sizes(options, self.horizon, states, actions)
        valid = checks.are_masks(allowed, terminal)
        allowed, terminal = read_masks(allowed, terminal, states, actions)
        dtype = checks.float_type()
        self.options = options
        initial = read_initial(initial, states)
        _check_starts(options, initial, allowed, terminal)
        reward_range = read_range("reward_range", reward_range, terminal)
        return_range = read_return_range(return_range, reward_range, terminal, self.horizon)
        self.initial = nan_unless(valid, checks.stored(initial, dtype))
        self.reward_range = checks.stored(reward_range, dtype)
        self.return_range = checks.stored(return_range, dtype)
        self.allowed = checks.stored(allowed, bool)
        self.terminal = checks.stored(terminal, bool)
        self.discount = checks.stored(1, dtype)
        self.stationary = checks.one_of("stationary", stationary, False, True)
        self.fixed_rewards = checks.one_of("fixed_rewards", fixed_rewards, False, True)

    @classmethod
    def of(cls, mdp: MDP, options: Options | None = None) -> Self:
        """What a learner may know of a model: everything but its dynamics and rewards.

        Args:
            mdp: the model.
            options: the option set, or `None` for primitive actions.

        Returns:
            The task. It is `stationary` if the model is, and has `fixed_rewards` if the model's
            reward is a plain array.
        """
        options = Options.primitive(check_single(mdp).allowed) if options is None else options
        valid = check_options(mdp, options)
        return cls.unchecked(
            options=options,
            initial=nan_unless(valid, mdp.initial),
            reward_range=mdp.reward_range,
            return_range=mdp.return_range,
            allowed=mdp.allowed,
            terminal=mdp.terminal,
            discount=mdp.discount,
            horizon=mdp.horizon,
            stationary=mdp.stationary,
            fixed_rewards=isinstance(mdp.reward, FixedReward),
        )

    @property
    def num_states(self) -> int:
        """S, the number of states."""
        return self.options.num_states

    @property
    def num_actions(self) -> int:
        """A, the number of actions."""
        return self.options.num_actions

    @property
    def num_options(self) -> int:
        """O, the number of options."""
        return self.options.num_options

    @property
    def dtype(self) -> np.dtype:
        """The float type in which learners compute."""
        return self.initial.dtype

    def check_undiscounted(self) -> None:
        """Raise if the discount is not 1. A traced one makes `return_limits` NaN instead."""
        discount = checks.as_table("discount", self.discount)
        fault = (
            "is {}, but the learners are undiscounted: build the model with discount=1, or use "
            'those of hrljax.discounted, which in a study need kind = "discounted" or '
            '"discounted_offline"'
        )
        checks.require("discount", (), discount == 1, discount, fault)

    def return_limits(self) -> tuple[Array, Array]:
        """The least and the greatest return from each step.

        With `(low, high)` the reward range, they are 0 at `h = H`, and before it:

            floor[h] = max(low (H - h), return_range[0])
            ceil[h]  = min(high (H - h), return_range[1])

        Returns:
            `floor` and `ceil`, both `[H + 1]`.
        """
        ranges = self.reward_range, self.return_range
        return _return_limits(*ranges, self.discount, self.horizon, self.dtype)

    def __repr__(self) -> str:
        return one_line(
            self,
            self.initial.shape[:-1],
            "primitive" if self.options.is_primitive else f"options={self.num_options}",
            self.stationary and "stationary",
            self.fixed_rewards and "fixed rewards",
            states=self.num_states,
            actions=self.num_actions,
            horizon=self.horizon,
        )


def _check_starts(
    options: Options, initial: AnyArray, allowed: AnyArray, terminal: AnyArray
) -> None:
    """The faults of an option set that show without the dynamics."""
    if not is_concrete(options, initial, allowed, terminal):
        return
    startable = np.asarray(options.initiation) & ~terminal[:, None]
    ok = startable[0].any(-1) | terminal | (initial == 0)
    checks.require("initial", ["state"], ok, initial, "is {}, but no option can start there")
    if not allowed.all():
        first = np.asarray(options.policy)[:, 0]
        first = first * (startable if len(first) > 1 else startable.any(0))[..., None]
        ok = (first == 0) | allowed[:, None]
        axes = ("step", "state", "option", "action")
        checks.require("policy", axes, ok, first, "is {}, but that action is not allowed")


@jax.jit(static_argnames=("horizon", "dtype"), inline=True)
def _return_limits(
    reward_range: Array, return_range: Array, discount: Array, horizon: int, dtype: np.dtype
) -> tuple[Array, Array]:
    remaining = jnp.arange(horizon, -1, -1, dtype=dtype)
    low, high = jnp.where(discount == 1, reward_range, jnp.nan)
    floor = jnp.maximum(low * remaining, return_range[0])
    ceil = jnp.minimum(high * remaining, return_range[1])
    return floor.at[-1].set(0), ceil.at[-1].set(0)
