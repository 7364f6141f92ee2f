"""The offline learners as float64 loops over lists of samples, sharing no code with the library."""

import itertools
from collections import defaultdict
from math import floor as round_down
from math import inf, log, sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import rel_entr


def limits(task):
    left = np.arange(task.horizon, -1, -1)
    low, high = np.asarray(task.reward_range)
    least, most = np.asarray(task.return_range)
    return np.maximum(low * left, least) * (left > 0), np.minimum(high * left, most) * (left > 0)


def width(name, n, variance, span, delta):
    if name == "hoeffding":
        return span * sqrt(log(2 / delta) / (2 * n))
    if name == "best":
        return min(width(one, n, variance, span, delta / 2) for one in ("hoeffding", "bernstein"))
    level = log(4 / delta)
    return inf if n < 2 else sqrt(2 * variance * level / (n - 1)) + 7 * span * level / (3 * (n - 1))


def option_samples(episodes, flat=False):
    """For each episode, its `(h, s, o, u, t, x)` of the options that were seen to their end."""
    fields = episodes.states, episodes.rewards, episodes.lengths, episodes.terminated
    choices = episodes.actions if flat else episodes.option_ids
    decisions = np.ones(choices.shape, bool) if flat else episodes.decisions
    result = []
    rows = zip(
        *(np.asarray(field).tolist() for field in (*fields, choices, decisions)), strict=True
    )
    for states, rewards, length, terminated, ids, decided in rows:
        times = [h for h in range(length) if decided[h]]
        if terminated or length == len(rewards) or decided[length]:
            times.append(length)
        pairs = itertools.pairwise(times)
        result.append([(h, states[h], ids[h], sum(rewards[h:t]), t, states[t]) for h, t in pairs])
    return result


def by_cell(samples):
    cells = defaultdict(list)
    for sample in itertools.chain(*samples):
        cells[sample[:3]].append(sample)
    return cells


def folded(samples, order, horizon):
    return by_cell([[s for s in samples[k] if s[0] == i % horizon] for i, k in enumerate(order)])


def trimmed(samples, order, level):
    shuffled = [samples[k] for k in order]
    first, rest = by_cell(shuffled[: len(order) // 2]), by_cell(shuffled[len(order) // 2 :])
    for cell, found in rest.items():
        m = len(first[cell])
        del found[round_down(max(0, m + level - sqrt(level**2 + 4 * level * m))) :]
    return rest


def decide(problem, task, h, q, choice):
    masked = np.where(
        np.asarray(task.options.initiation)[h % len(task.options.initiation)], q, -inf
    )
    best = np.where(problem.terminal, 0, masked.max(1))
    return (best if choice is None else (choice[h] * q).sum(1)), masked


def pevio(problem, task, cells, name, scale, delta, choice=None):
    """V, Q and Gamma, where each cell may fail with chance `delta`."""
    floor, ceil = limits(task)
    v = np.zeros((task.horizon + 1, task.num_states))
    q, gamma = np.zeros((2, task.horizon, task.num_states, task.num_options))
    for h in reversed(range(task.horizon)):
        span = ceil[h] - floor[h]
        for s, o in itertools.product(np.flatnonzero(~problem.terminal), range(task.num_options)):
            y = np.clip([u + v[t, x] for *_, u, t, x in cells[h, s, o]], floor[h], ceil[h])
            q[h, s, o], gamma[h, s, o] = floor[h], span
            if len(y):
                gamma[h, s, o] = min(scale * width(name, len(y), y.var(), span, delta), span)
                q[h, s, o] = max(y.mean() - gamma[h, s, o], floor[h])
        v[h], q[h] = decide(problem, task, h, q[h], choice)
    return v, q, gamma


def kl_lower(mean, count, level):
    def excess(log_p):
        p = np.exp(log_p)
        return count * (mean * (log(mean) - log_p) + rel_entr(1 - mean, 1 - p)) - level

    if mean == 0 or excess(-700) < 0:
        return 0.0
    return np.exp(brentq(excess, -700, log(mean), xtol=1e-15, rtol=1e-15))


def action_tables(task, cells, pool):
    """`[H, S, A, S]` counts and `[H, S, A]` mean rewards."""
    shape = (task.horizon, task.num_states, task.num_actions)
    counts, paid = np.zeros((*shape, task.num_states)), np.zeros(shape)
    for h, s, a, r, _, x in itertools.chain(*cells.values()):
        counts[slice(None) if pool else h, s, a, x] += 1
        paid[slice(None) if pool else h, s, a] += r
    return counts, paid / np.maximum(counts.sum(-1), 1)


def recursion(problem, task, action_value, penalty=None, choice=None):
    """V and Q, from `action_value(h, s, a, W)` with W the `[S]` values on arrival."""
    horizon, states, options = task.horizon, task.num_states, task.num_options
    floor, ceil = limits(task)
    v, q = np.zeros((horizon + 1, states)), np.zeros((horizon, states, options))
    arrival = np.zeros((horizon, states, options))
    for h in reversed(range(horizon)):
        g = np.zeros((horizon + 1, states, options))
        for c, s, o in np.ndindex(horizon, states, options):
            for a in np.flatnonzero(problem.pi[h, c, s, o] * ~problem.terminal[s]):
                g[c, s, o] += problem.pi[h, c, s, o, a] * action_value(h, s, a, arrival[c, :, o])
        g[-1] = g[-2]
        chosen = g[0] if penalty is None else np.clip(g[0] - penalty[h], floor[h], ceil[h])
        v[h], q[h] = decide(problem, task, h, chosen, choice)
        arrival = problem.beta[h] * v[h][:, None] + (1 - problem.beta[h]) * g[1:]
    return v, q


def lower(task, counts, mean, scale, delta, pool, worst="state"):
    floor, ceil = limits(task)
    low, high = np.asarray(task.reward_range)
    horizon, states, actions, _ = counts.shape
    entries = (1 if pool else horizon) * states * actions * (states + (not task.fixed_rewards))
    chance, reward = np.zeros(counts.shape), np.full(mean.shape, low)
    for cell in zip(*np.nonzero(counts.sum(-1)), strict=True):
        n = counts[cell].sum()
        level = scale**2 * log(entries * (n + 1) / delta)
        chance[cell] = [kl_lower(count / n, n, level) for count in counts[cell]]
        scaled = kl_lower(np.clip((mean[cell] - low) / (high - low), 0, 1), n, level)
        reward[cell] = mean[cell] if task.fixed_rewards else low + (high - low) * scaled

    def action_value(h, s, a, arrival):
        w = arrival.min() if worst == "state" else floor[h + 1]
        return np.clip(reward[h, s, a] + w + chance[h, s, a] @ (arrival - w), floor[h], ceil[h])

    return action_value


def additive(task, counts, mean, name, scale, delta):
    def action_value(h, s, a, arrival):
        n, w = counts[h, s, a].sum(), arrival.min()
        if n == 0:
            return float(task.reward_range[0]) + w
        expected = counts[h, s, a] @ arrival / n
        variance = counts[h, s, a] @ (arrival - expected) ** 2 / n
        error = scale * width(name, n, variance, arrival.max() - w, delta)
        return mean[h, s, a] + max(w, expected - error)

    return action_value


def paper_penalty(problem, counts, delta, known):
    """Equation 32, as a sum over pairs of steps, from the true sets X^t or Remark 3's."""
    horizon, states, actions, _ = counts.shape
    level = log(horizon * states * actions / delta)
    gamma = np.zeros(problem.choice.shape)
    for h, s, o in np.ndindex(gamma.shape):
        here, x, c = (np.arange(states) == s) & ~problem.terminal, [], []
        for t in range(h, horizon):
            pairs = here[:, None] & (problem.pi[t, t - h, :, o] > 0)
            x.append((1 / np.maximum(counts[t].sum(-1), 1))[pairs].sum())
            c.append(pairs.sum())
            if known and t + 1 < horizon:
                here = (problem.transition[t][pairs] > 0).any(0)
                here &= problem.beta[t + 1, t - h, :, o] < 1
            else:
                here = ~problem.terminal & here.any()
        phi = states * sum(x)
        for m, t in itertools.combinations(range(len(x)), 2):
            phi += horizon * states**2 * sqrt(x[m] * x[t])
            phi += horizon * states**3 * (c[t] * x[m] + c[m] * x[t])
        gamma[h, s, o] = horizon * sqrt(horizon * states * level * sum(x)) + horizon * level * phi
    return gamma
