"""Playing one episode. It has the law of `hrljax.simulate`, arranged for one episode at a time.

With one episode the cost is the number of operations in the loop over steps. So the draws are all
made before it, and a step is one fused operation on one packed number.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import MDP, Bernoulli, Options, OutcomeReward, Sparse
from hrljax.core.arrays import at_step
from hrljax.core.transitions import entry
from hrljax.online.experience import Episode, WholeEpisode
from hrljax.online.support import Grid
from hrljax.online.tables import read
from hrljax.sampling.draws import DRAW_RANGE, pick, threefry, threshold, thresholds

# `play(seed, choice, number)`: from two uint32 words and a `[J, S, O]` table, that episode.
Player = Callable[[Array, Array, Array], Episode]
_FEW_OUTCOMES = 5
# The draws of each step. They are numbered so that a draw is the same whichever others are needed.
_OUTCOME, _REWARD, _OPTION, _ACTION, _STOP, _START = range(6)


class _Walker(NamedTuple):
    """Where an episode is, and what its last step did."""

    state: Any
    option: Any
    clock: Any
    action: Any
    outcome: Any
    won: Any  # a Bernoulli reward


def player(mdp: MDP, options: Options, grid: Grid) -> Player:
    """Build the sampling tables once. Nothing is checked."""
    horizon, clocks = mdp.horizon, options.num_clocks(mdp.horizon)
    start_table, outcome_table = thresholds(mdp.initial), thresholds(mdp.transition.probability)
    action_table = None if options.is_primitive else thresholds(options.policy)
    pay_table = threshold(mdp.mean_reward)
    stopping = options.stopping(horizon, mdp.terminal, mdp.dtype)
    steps = np.arange(horizon, dtype=np.int32)
    # Options that all last exactly one stride need no clock of their own and no draw to stop.
    regular = grid.lags == 1

    lists_outcomes = isinstance(mdp.transition, Sparse) and isinstance(mdp.reward, OutcomeReward)
    sizes = _Walker(
        state=mdp.num_states,
        option=options.num_options,
        clock=1 if regular else options.longest_duration(horizon) + 1,
        action=1 if action_table is None else mdp.num_actions,
        outcome=outcome_table.shape[-1] if lists_outcomes else 1,
        won=2 if isinstance(mdp.reward, Bernoulli) else 1,
    )
    pack, unpack = _packing(sizes)

    def move(walker: _Walker, step: Array, draws: dict[int, Array], choose: Callable) -> _Walker:
        state, position = walker.state, jax.lax.div(step, np.int32(grid.stride))
        clock = step - position * grid.stride if regular else walker.clock
        option = choose(position, state)
        if grid.stride > 1 or not regular:
            option = jnp.where(clock == 0, option, walker.option)
        action = option
        if action_table is not None:
            table = at_step(action_table, step)
            action = _pick(table, draws[_ACTION], jnp.minimum(clock, len(table) - 1), state, option)
        arrival = outcome = _pick(at_step(outcome_table, step), draws[_OUTCOME], state, action)
        if isinstance(mdp.transition, Sparse):
            arrival = read(mdp.transition.successor, state, action, outcome, row=step)
        won = draws[_REWARD] < read(pay_table, state, action, row=step)
        if not regular:
            chance = read(stopping(step + 1), jnp.minimum(clock, clocks - 1), option, arrival)
            clock = jnp.where(draws[_STOP] < threshold(chance), 0, clock + 1)
        return _Walker(arrival, option, clock, action, outcome, won)

    def pay(state: Array, action: Array, after: _Walker) -> Array:
        if isinstance(mdp.reward, Bernoulli):
            return after.won.astype(mdp.dtype)
        if isinstance(mdp.reward, OutcomeReward):
            outcome = after.outcome if lists_outcomes else after.state
            return entry(mdp.reward.values, jnp.asarray(steps), state, action, outcome)
        return entry(mdp.reward.mean, jnp.asarray(steps), state, action)

    def play(seed: Array, choice: Array, number: Array) -> Episode:
        def draw(use: int, steps: np.ndarray = steps) -> Array:
            blocks = (3 * steps + use // 2).astype(np.uint32)
            return threefry(seed, number.astype(np.uint32), jnp.asarray(blocks))[use % 2] >> 1

        def advance(words: list[Array], row: tuple) -> tuple[list[Array], list[Array]]:
            # Each record is written a step late, as a plain copy, or XLA would work it out twice.
            return pack(move(unpack(words), row[0], row[1], choose)), words

        choose = partial(_choose, jnp.swapaxes(choice, 1, 2), draw(_OPTION, steps[:: grid.stride]))
        draws = {use: draw(use) for use in (_OUTCOME, _REWARD, _ACTION, _STOP)}
        start = _Walker(_pick(start_table, draw(_START, steps[0])), *[jnp.int32(0)] * 5)
        last, earlier = jax.lax.scan(advance, pack(start), (steps, draws))
        later = [jnp.append(words[1:], word) for words, word in zip(earlier, last, strict=True)]
        before, after = unpack(earlier), unpack(later)
        actions = after.option if action_table is None else after.action
        live = ~read(mdp.terminal, before.state)
        return WholeEpisode.unchecked(
            states=jnp.append(start.state, after.state),
            actions=jnp.where(live, actions, 0),
            rewards=pay(before.state, actions, after),
            option_ids=jnp.where(live, after.option, 0),
            decisions=(steps % grid.stride == 0 if regular else before.clock == 0) & live,
            lengths=live.sum(dtype=np.int32),
            terminated=read(mdp.terminal, after.state[-1]),
        )

    return play


def _packing(sizes: _Walker) -> tuple[Callable, Callable]:
    """Functions that pack a walker into as few int32 words as hold it, usually one, and back."""
    places, word, shift = [], 0, 0
    for size in sizes:
        bits = (size - 1).bit_length()
        word, shift = (word + 1, 0) if shift + bits > 31 else (word, shift)
        places.append((word, shift, 2**bits - 1))
        shift += bits

    def pack(walker: _Walker) -> list[Array]:
        words = [jnp.int32(0)] * (word + 1)
        for field, (index, shift, mask) in zip(walker, places, strict=True):
            words[index] |= field.astype(np.int32) << shift if mask else 0
        return words

    def unpack(words: list[Array]) -> _Walker:
        return _Walker(*((words[index] >> shift) & mask for index, shift, mask in places))

    return pack, unpack


def _pick(table: Array, draw: Array, *row: Array) -> Array:
    """The outcome of a draw in a row of thresholds. A few are all compared, with no bisection."""
    if table.shape[-1] > _FEW_OUTCOMES:
        return pick(table, draw, *row)
    ends = [read(table[..., k], *row) if row else table[k] for k in range(table.shape[-1] - 1)]
    return sum(((draw >= end).astype(np.int32) for end in ends), jnp.int32(0))


def _choose(choice: Array, draws: Array, position: Array, state: Array) -> Array:
    """The option that a position's draw chooses in a state, by a `[J, O, S]` table."""
    options, draw = choice.shape[1], at_step(draws, position)
    if options > _FEW_OUTCOMES:
        return pick(thresholds(choice[position, :, state]), draw)
    chances = [read(choice[:, option], state, row=position) for option in range(options)]
    *starts, total = accumulate(chances)
    point = draw.astype(np.int32).astype(choice.dtype) / float(DRAW_RANGE) * total
    # The last option that has a chance, and whose interval starts at or before the point.
    chosen = jnp.int32(0)
    for option, start in enumerate(starts, 1):
        chosen = jnp.where((point >= start) & (chances[option] > 0), option, chosen)
    return chosen
