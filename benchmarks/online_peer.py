"""FH-SMDP-UCRL with exact regret as a numba loop, for options that all last `duration` steps.

It has the savings that an expert would make: it plans only at the steps where an option starts,
sorts the next values once for all cells, updates the radii only of visited cells, scores a policy
through the option kernel, and scores it again only when it has changed.
"""

import math

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, cache=True)
def ucrl_regret(
    transition: np.ndarray,  # [S, A, S]
    reward: np.ndarray,  # [S, A], the means of Bernoulli rewards
    horizon: int,
    duration: int,
    seeds: int,
    episodes: int,
    delta: float,
) -> np.ndarray:
    """`[seeds, episodes]` cumulative regret. Option a repeats action a, and state 0 starts."""
    states, options = reward.shape
    kernel, utility = np.zeros((states, options, states)), np.zeros((states, options))
    for o in range(options):
        moves, law = np.ascontiguousarray(transition[:, o]), np.eye(states)
        for _ in range(duration):
            utility[:, o] += law @ np.ascontiguousarray(reward[:, o])
            law = law @ moves
        kernel[:, o] = law
    best = np.zeros(states)
    for _ in range(horizon // duration):
        q = utility + (kernel.reshape(-1, states) @ best).reshape(states, options)
        best = np.array([row.max() for row in q])
    cumulative = transition.copy()
    for x in range(1, states):
        cumulative[:, :, x] += cumulative[:, :, x - 1]
    regret = np.empty((seeds, episodes))
    for seed in numba.prange(seeds):
        np.random.seed(seed)
        problem = cumulative, reward, kernel, utility, best[0]
        _learn(*problem, horizon // duration, duration, delta, regret[seed])
    return regret


@numba.njit(fastmath=True, cache=True)
def _learn(
    cumulative: np.ndarray,
    reward: np.ndarray,
    kernel: np.ndarray,
    utility: np.ndarray,
    best: float,
    stages: int,
    duration: int,
    delta: float,
    regret: np.ndarray,
) -> None:
    states, options = reward.shape
    cells = (stages, states, options)
    visits, total, squares = np.zeros(cells), np.zeros(cells), np.zeros(cells)
    counts = np.zeros((stages, states, options, states))
    optimistic, moved = np.full(cells, 1e30), np.ones(cells)
    policy, order = np.full((stages, states), -1), np.arange(states)
    later, now = np.zeros(states), np.zeros(states)
    union, loss, summed = math.log(8 * visits.size / delta), 0.0, 0.0
    for episode in range(len(regret)):
        changed = False
        later[:] = 0
        for h in range(stages - 1, -1, -1):
            for i in range(1, states):  # insertion sort, from the last order
                j, x = i, order[i]
                while j > 0 and later[order[j - 1]] > later[x]:
                    order[j] = order[j - 1]
                    j -= 1
                order[j] = x
            for s in range(states):
                top, chosen = -1.0, 0
                for o in range(options):
                    n, eta = visits[h, s, o], moved[h, s, o]
                    q = optimistic[h, s, o] + eta * later[order[-1]]
                    if eta < 1:
                        remove, kept = eta * n, 0.0
                        for i in range(states):
                            count = counts[h, s, o, order[i]]
                            cut = min(count, remove)
                            remove -= cut
                            kept += (count - cut) * later[order[i]]
                        q += kept / n
                    tied = abs(q - top) <= 1e-12 * q
                    if (q > top and not tied) or (tied and n < visits[h, s, chosen]):
                        top, chosen = q, o
                now[s] = min(top, (stages - h) * duration)
                changed |= policy[h, s] != chosen
                policy[h, s] = chosen
            later, now = now, later

        if changed:
            later[:] = 0
            for h in range(stages - 1, -1, -1):
                for s in range(states):
                    value = utility[s, policy[h, s]]
                    for x in range(states):
                        value += kernel[s, policy[h, s], x] * later[x]
                    now[s] = value
                later, now = now, later
            loss = best - later[0]
        summed += loss
        regret[episode] = summed

        state = 0
        for h in range(stages):
            s, o, paid = state, policy[h, state], 0.0
            for _ in range(duration):
                if reward[state, o] > 0 and np.random.random() < reward[state, o]:
                    paid += 1
                draw, x = np.random.random(), 0
                while x < states - 1 and draw >= cumulative[state, o, x]:
                    x += 1
                state = x
            n = visits[h, s, o] = visits[h, s, o] + 1
            total[h, s, o] += paid
            squares[h, s, o] += paid * paid
            counts[h, s, o, state] += 1
            mean, log = total[h, s, o] / n, union + math.log(n * (n + 1))
            bonus = duration * math.sqrt(log / (2 * n))
            if n > 1:
                variance, ratio = max(squares[h, s, o] / n - mean * mean, 0), log / (n - 1)
                bonus = min(bonus, math.sqrt(2 * variance * ratio) + 7 * duration * ratio / 3)
            optimistic[h, s, o] = min(mean + bonus, duration)
            moved[h, s, o] = min(math.sqrt((states * math.log(2) + log) / (2 * n)), 1)
