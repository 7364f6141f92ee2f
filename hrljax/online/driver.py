"""`run`: an online learner on a true model, with exact regret."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import MDP, Options, Policy, Sparse, Task, checks
from hrljax.core.arrays import is_concrete
from hrljax.core.memory import require_memory
from hrljax.core.record import one_line
from hrljax.online.experience import Episode
from hrljax.online.lanes import batch_max
from hrljax.online.learner import ModelBased, OnlineLearner, check_intact
from hrljax.online.loops import Game, RunState, eager_loop, lazy_loop
from hrljax.online.scoring import scorer
from hrljax.online.statistics import Room, with_room
from hrljax.online.sums import Sum
from hrljax.online.support import Grid, grid_of
from hrljax.planning import solve
from hrljax.sampling.episodes import seed_words, simulator

# Counts are int32.
MOST_EPISODES = 2**31 - 1


class Run(eqx.Module):
    """The result of an online run.

    Attributes:
        regret: cumulative, against the best policy over the options, after each recorded episode.
        flat_regret: the same against the best policy over primitive actions.
        episodes: how many episodes had been played at each of those points.
        bias: what the best policy over the options loses to the best flat one, per episode.
        policy: the one played in the last episode.
        state: pass it to `run` to continue. `state.learner` is the learner's own.
    """

    regret: Array
    flat_regret: Array
    episodes: Array
    bias: Array
    policy: Policy
    state: RunState

    def __repr__(self) -> str:
        *batch, recorded = self.regret.shape
        shown = {}
        if not batch and is_concrete(self.regret):
            shown = {"episodes": self.episodes[-1], "regret": f"{self.regret[-1]:.6g}"}
        return one_line(self, tuple(batch), **shown, recorded=recorded)


def run(
    key: Array,
    mdp: MDP,
    options: Options | None,
    learner: OnlineLearner,
    episodes: int,
    *,
    record_at: Any = None,
    state: Any = None,
    budget: int | None = None,
) -> Run:
    """Let a learner play, and score each policy that it plays exactly.

    Args:
        key: episode k draws from this and k alone. So a run continued with the same key equals
            one long run, and learners that share a key share their luck.
        mdp: the true model, which the learner does not see.
        options: the options to learn with, or `None` for primitive actions.
        learner: anything with `init`, `policy` and `update`.
        episodes: how many to play.
        record_at: increasing numbers from 1 to `episodes`. Regret is kept after that many of this
            call's episodes, and by default after every one.
        state: the `state` of a run to continue, or a learner's own state to start from.
        budget: the episodes of the whole run, if it will be continued. The state then keeps its
            shapes, so that continuing never compiles again.

    Example:
        >>> mdp, options = hrljax.envs.river(duration=4)
        >>> run(jax.random.key(0), mdp, options, UCRL(), 100, record_at=[10, 100]).regret.shape
        (2,)
    """
    task = Task.of(mdp, options)
    episodes = checks.whole_number("episodes", episodes)
    record_at = read_record_at(record_at, episodes, mdp.dtype)
    state = prepare(mdp, task, learner, episodes, state=state, budget=budget)
    result = advance(key, mdp, task, learner, state, episodes, record_at)
    if is_concrete(result.regret) and np.isnan(result.state.regret.total):
        check_intact(result.state.learner)
        raise ValueError(
            f"{type(learner).__name__}.policy gave a choice that is not a distribution over the "
            "options that can start: hrljax.testing.check_online_learner shows where"
        )
    return result


def prepare(
    mdp: MDP,
    task: Task,
    learner: OnlineLearner,
    episodes: int,
    *,
    state: Any = None,
    budget: int | None = None,
) -> RunState:
    """The state from which `advance` can play that many episodes."""
    task.check_undiscounted()
    if isinstance(learner, type):
        raise ValueError(f"learner is the class {learner.__name__}: call it to make a learner")
    for method in ("init", "policy", "update"):
        if not callable(getattr(learner, method, None)):
            raise ValueError(f"learner is a {type(learner).__name__}, which has no {method} method")
    total = episodes if budget is None else checks.whole_number("budget", budget, least=episodes)
    played = state.episodes if isinstance(state, RunState) and is_concrete(state.episodes) else 0
    if np.ndim(played):
        raise ValueError("state is a stack: map over it with hrljax.batched or jax.vmap")
    pools = isinstance(learner, ModelBased) and learner.pool
    if max(total, int(played) + episodes) > (
        most := MOST_EPISODES // (task.horizon if pools else 1)
    ):
        raise ValueError(f"a run has at most {most:,} episodes, because its counts are int32")

    own = state.learner if isinstance(state, RunState) else state
    if not isinstance(learner, ModelBased):
        own = learner.init(task) if own is None else own
    elif own is None:
        own = learner.init(task, Room(total, _outcomes_per_cell(mdp, task.options)))
    else:
        learner.check_state(task, own)
        own = with_room(task, own, total, more=budget is None)
    if isinstance(state, RunState):
        return RunState(own, state.episodes, state.plans, state.regret, state.choice)
    none, zero = checks.stored(0, np.int32), checks.stored(0, task.dtype)
    choice = np.zeros((task.horizon, task.num_states, task.num_options))
    return RunState(own, none, none, Sum(zero, zero), checks.stored(choice, task.dtype))


def advance(
    key: Array,
    mdp: MDP,
    task: Task,
    learner: OnlineLearner,
    state: RunState,
    episodes: int | Array,
    record_at: Array | None,
) -> Run:
    """Play from a prepared state, with no checks.

    With `record_at`, `episodes` may be traced, and records outside 1 to `episodes` are NaN.
    """
    size = int(episodes) if record_at is None else len(record_at)
    grid = grid_of(task.options, task.horizon)
    count = checks.stored(episodes, np.int32)
    return _advance(key, mdp, task, learner, state, count, record_at, size, grid)


def read_record_at(record_at: Any, episodes: int, dtype: np.dtype) -> Array | None:
    """Check the episodes at which regret is to be recorded."""
    if record_at is None:
        size = episodes * (4 * dtype.itemsize + 4)
        require_memory(f"Recording {episodes:,} episodes", size, "pass record_at=")
        return None
    table = checks.shaped("record_at", record_at, entry=None)
    ok = (table >= 1) & (table <= episodes) & (table % 1 == 0)
    fault = f"is {{}}, but must be a whole number from 1 to episodes, which is {episodes}"
    checks.require("record_at", ["entry"], ok, table, fault)
    if is_concrete(table):
        rises = np.append(True, table[1:] > table[:-1])
        checks.require("record_at", ["entry"], rises, table, "is {}, but the entries must increase")
    return checks.stored(table, np.int32)


def _outcomes_per_cell(mdp: MDP, options: Options) -> int | None:
    """How many outcomes a run can have, by the size of the model's lists. It only sizes tables."""
    if not isinstance(mdp.transition, Sparse) or options.longest_duration(mdp.horizon) > 1:
        return None
    return mdp.transition.successor.shape[-1] * (1 if options.is_primitive else mdp.num_actions)


def choice_table(task: Task, policy: Any) -> Array:
    """The `[H, S, O]` table of what a learner's `policy` returned."""
    choice = policy.choice if isinstance(policy, Policy) else policy
    shape = task.horizon, task.num_states, task.num_options
    if getattr(choice, "shape", None) not in (shape, shape[1:], (1, *shape[1:])):
        found = getattr(choice, "shape", type(choice).__name__)
        raise ValueError(f"the learner's policy must be a Policy of shape {shape}, not {found}")
    return jnp.broadcast_to(jnp.asarray(choice, task.dtype).reshape(-1, *shape[1:]), shape)


@eqx.filter_jit
def _advance(
    key: Array,
    mdp: MDP,
    task: Task,
    learner: Any,
    start: RunState,
    episodes: Array,
    record_at: Array | None,
    size: int,
    grid: Grid,
) -> Run:
    options, episodes = task.options, batch_max(episodes)
    world_key, learner_key = jax.random.split(key)
    seed, play = seed_words(world_key), simulator(mdp, options)
    best = solve(mdp, options)
    # Bad traced input, such as a discount, shows as NaN in the task.
    taint = 0 * (task.return_limits()[1][0] + task.initial.sum())

    def choose(state: Any, number: Array) -> Array:
        key = jax.random.fold_in(learner_key, number)
        return choice_table(task, learner.policy(task, state, key))

    def record(records: Array, counts: Array, regrets: Array) -> Array:
        place = counts - 1
        if record_at is not None:
            method = "compare_all" if size <= 256 else "scan"
            place = jnp.minimum(jnp.searchsorted(record_at, counts, method=method), size - 1)
            place = jnp.where(record_at[place] == counts, place, size)
        return records.at[jnp.where(counts > 0, place, size)].set(regrets, mode="drop")

    game = Game(
        choose=choose,
        play=lambda choice, number: Episode.of(play(seed, choice, number.astype(np.uint32)[None])),
        update=lambda state, episode: learner.update(task, state, episode),
        score=scorer(mdp, options, grid, best),
        record=record,
    )
    records = jnp.full(size, jnp.nan, task.dtype)
    if getattr(learner, "lazy", False):
        hooks = partial(learner.stale, task), partial(learner.replanned, task)
        state, regret = lazy_loop(game, *hooks, start, episodes, records)
    else:
        state, regret = eager_loop(game, start, episodes, records)
    counts = start.episodes + (
        jnp.arange(1, size + 1, dtype=np.int32) if record_at is None else record_at
    )
    bias = jnp.maximum(solve(mdp).value - best.value, 0) + taint
    policy = Policy.unchecked(options=options, choice=state.choice)
    return Run(regret + taint, regret + bias * counts, counts, bias, policy, state)
