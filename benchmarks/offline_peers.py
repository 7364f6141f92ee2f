"""One offline replicate (simulate, PEVIO, evaluate) in numba and in vectorised NumPy."""

from typing import NamedTuple

import numba
import numpy as np

import hrljax as hj


class Problem(NamedTuple):
    """A sparse stationary problem with rewards in [0, 1] and options that start anywhere."""

    successor: np.ndarray  # [S, A, B]
    probability: np.ndarray  # [S, A, B]
    reward: np.ndarray  # [S, A]
    policy: np.ndarray  # [S, O, A]
    stop: np.ndarray  # [S, O]
    start: int
    horizon: int

    @classmethod
    def of(cls, mdp: hj.MDP, options: hj.Options) -> "Problem":
        tables = (mdp.transition.successor, mdp.transition.probability, mdp.mean_reward)
        tables += (options.policy[0], options.termination[0])
        return cls(*(np.array(t[0]) for t in tables), int(np.argmax(mdp.initial)), mdp.horizon)


@numba.njit(inline="always")
def _draw(cumulative: np.ndarray) -> int:
    chance, outcome = np.random.random(), 0
    while outcome < len(cumulative) - 1 and chance >= cumulative[outcome]:
        outcome += 1
    return outcome


@numba.njit(fastmath=True)
def _numba_simulate(problem: Problem, acts: np.ndarray, moves: np.ndarray, episodes: int) -> tuple:
    states = np.empty((problem.horizon, episodes), np.int32)
    started = np.empty(states.shape, np.int32)  # the option, or -1 where there is no decision
    rewards = np.empty(states.shape, np.float32)
    for k in range(episodes):
        state, option, deciding = problem.start, 0, True
        for h in range(problem.horizon):
            if deciding:
                option = int(np.random.random() * problem.stop.shape[1])
            action = _draw(acts[state, option])
            states[h, k], rewards[h, k] = state, problem.reward[state, action]
            started[h, k] = option if deciding else -1
            state = problem.successor[state, action, _draw(moves[state, action])]
            chance = problem.stop[state, option]
            deciding = chance > 0 and (chance >= 1 or np.random.random() < chance)
    return states, started, rewards


@numba.njit(fastmath=True)
def numba_pevio(
    problem: Problem, states: np.ndarray, started: np.ndarray, rewards: np.ndarray, scale: float
) -> np.ndarray:
    """The `[H, S]` options that PEVIO picks, from `[H, K]` data."""
    num_states, options = problem.stop.shape
    horizon, episodes = states.shape
    log_term = np.log(2 * horizon * num_states * options / 0.05)
    best = np.zeros((horizon, num_states), np.int32)
    later = np.zeros(episodes, np.float32)
    for h in range(horizon - 1, -1, -1):
        visits, total = np.zeros((num_states, options)), np.zeros((num_states, options))
        for k in range(episodes):
            later[k] += rewards[h, k]
            if started[h, k] >= 0:
                visits[states[h, k], started[h, k]] += 1
                total[states[h, k], started[h, k]] += later[k]
        value = np.zeros(num_states, np.float32)
        for s in range(num_states):
            for o in range(options):
                n = visits[s, o]
                if n > 0:
                    q = total[s, o] / n - scale * (horizon - h) * np.sqrt(log_term / (2 * n))
                    if q > value[s]:
                        value[s], best[h, s] = q, o
        for k in range(episodes):
            if started[h, k] >= 0:
                later[k] = value[states[h, k]]
    return best


@numba.njit(fastmath=True)
def numba_evaluate(problem: Problem, best: np.ndarray) -> float:
    states, options, actions = problem.policy.shape
    arrival, running = (
        np.zeros((states, options), np.float32),
        np.zeros((states, options), np.float32),
    )
    for h in range(problem.horizon - 1, -1, -1):
        for s in range(states):
            for o in range(options):
                total = np.float32(0)
                for a in range(actions):
                    q = problem.reward[s, a]
                    for b in range(problem.successor.shape[2]):
                        q += problem.probability[s, a, b] * arrival[problem.successor[s, a, b], o]
                    total += problem.policy[s, o, a] * q
                running[s, o] = total
        for s in range(states):
            for o in range(options):
                change = running[s, best[h, s]] - running[s, o]
                arrival[s, o] = running[s, o] + problem.stop[s, o] * change
    return running[problem.start, best[0, problem.start]]


@numba.njit(parallel=True)
def _numba_replicates(
    problem: Problem, acts: np.ndarray, moves: np.ndarray, count: int, episodes: int, scale: float
) -> np.ndarray:
    values = np.empty(count)
    for replicate in numba.prange(count):
        np.random.seed(replicate)
        states, started, rewards = _numba_simulate(problem, acts, moves, episodes)
        best = numba_pevio(problem, states, started, rewards, scale)
        values[replicate] = numba_evaluate(problem, best)
    return values


def numba_replicates(problem: Problem, count: int, episodes: int, scale: float) -> np.ndarray:
    """The true value of the policy learned in each replicate."""
    acts, moves = problem.policy.cumsum(-1), problem.probability.cumsum(-1)
    return _numba_replicates(problem, acts, moves, count, episodes, scale)


def numpy_replicate(problem: Problem, seed: int, episodes: int, scale: float) -> float:
    """The same, vectorised over episodes and states."""
    rng = np.random.default_rng(seed)
    (num_states, options), horizon = problem.stop.shape, problem.horizon
    acts, moves = problem.policy.cumsum(-1)[..., :-1], problem.probability.cumsum(-1)[..., :-1]
    state, option = np.full(episodes, problem.start), np.zeros(episodes, int)
    deciding, log = np.ones(episodes, bool), []
    for _ in range(horizon):
        chances = rng.random((4, episodes), np.float32)
        option = np.where(deciding, (chances[0] * options).astype(int), option)
        action = (chances[1, :, None] >= acts[state, option]).sum(1)
        log.append((state, option, deciding, problem.reward[state, action]))
        outcome = (chances[2, :, None] >= moves[state, action]).sum(1)
        state = problem.successor[state, action, outcome]
        deciding = chances[3] < problem.stop[state, option]

    log_term = np.log(2 * horizon * num_states * options / 0.05)
    later, arrival = np.zeros(episodes), np.zeros((num_states, options), np.float32)
    for h, (state, option, deciding, reward) in reversed(list(enumerate(log))):
        later += reward
        cell = (state * options + option)[deciding]
        visits = np.maximum(np.bincount(cell, minlength=num_states * options), 1)
        mean = np.bincount(cell, later[deciding], num_states * options) / visits
        q = np.maximum(mean - scale * (horizon - h) * np.sqrt(log_term / (2 * visits)), 0)
        q = q.reshape(num_states, options)
        later = np.where(deciding, q.max(1)[state], later)
        expected = (problem.probability[:, :, None] @ arrival[problem.successor])[:, :, 0]
        running = np.einsum("soa,sao->so", problem.policy, problem.reward[..., None] + expected)
        value = np.take_along_axis(running, q.argmax(1)[:, None], 1)
        arrival = running + problem.stop * (value - running)
    return float(value[problem.start, 0])
