"""The model-based learners in float64 loops, on dense counts and with a sort for each cell."""

import itertools

import numpy as np


def support(problem):
    """`[H, O, H, S]`: whether an option started at a step can stop in a state after d + 1 steps."""
    horizon, states, options = problem.initiation.shape
    possible = np.zeros((horizon, options, horizon, states), bool)
    for h, o in itertools.product(range(horizon), range(options)):
        for d in range(horizon - h):
            beta = problem.beta[h + d + 1, d, :, o] if h + d + 1 < horizon else np.ones(states)
            possible[h, o, d] = beta > 0
            if (beta == 1).all():
                break
    return possible


def runs(episodes, pooled_until=-1):
    """The reward, duration index and last state of each run, by cell. Early steps can be pooled."""
    fields = episodes.states, episodes.option_ids, episodes.rewards, episodes.decisions
    found = {}
    for states, ids, rewards, decisions, length in zip(
        *map(np.asarray, fields), np.asarray(episodes.lengths), strict=True
    ):
        for h, end in itertools.pairwise([*np.flatnonzero(decisions), length]):
            cell = (0 if h <= pooled_until else h, states[h], ids[h])
            found.setdefault(cell, []).append((rewards[h:end].sum(), end - h - 1, states[end]))
    return found


def moved_mean(values, moved, best):
    """The mean of equally likely values after a share of the lowest has gone to `best`."""
    removed = np.clip(moved * len(values) - np.arange(len(values)), 0, 1)
    return moved * best + np.mean((1 - removed) * np.sort(values))


def plan(problem, episodes, method, scale=1.0, delta=0.05, pooled_until=-1):
    """V and Q, with `inf` where nothing was tried. `method` names a radius or a bonus."""
    horizon, states, options = problem.initiation.shape
    low, high = np.asarray(problem.mdp.reward_range, float)
    possible, seen = support(problem), runs(episodes, pooled_until)
    cells = problem.initiation[:, ~problem.terminal].sum()
    v, q = np.zeros((2 * horizon, states)), np.zeros((horizon, states, options))
    for h in reversed(range(horizon)):
        for s, o in itertools.product(np.flatnonzero(~problem.terminal), range(options)):
            samples = seen.get((0 if h <= pooled_until else h, s, o))
            if not samples:
                q[h, s, o] = np.inf
                continue
            rewards = np.array([reward for reward, _, _ in samples])
            later = np.array([v[h + d + 1, x] for _, d, x in samples])
            n, longest = len(samples), np.flatnonzero(possible[h, o].any(1)).max() + 1
            log = np.log(8 * cells / delta) + np.log(n) + np.log(n + 1)
            if method in ("hoeffding", "bernstein"):
                span, target = (high - low) * (horizon - h), rewards + later
                bonus = span * np.sqrt(log / (2 * n))
                if method == "bernstein" and n > 1:
                    ratio = log / (n - 1)
                    bonus = min(bonus, np.sqrt(2 * target.var() * ratio) + 17 * span * ratio / 6)
                q[h, s, o] = target.mean() + scale * bonus
                continue
            span = longest * (high - low)
            bonus = span if method == "paper" else span * np.sqrt(log / (2 * n))
            if n > 1 and method == "paper":
                once = np.log(2 / delta)
                bonus = np.sqrt(2 * rewards.var(ddof=1) * once / n) + 7 * once / (3 * (n - 1))
            elif n > 1:
                spread = np.sqrt(2 * rewards.var(ddof=1) * log / n)
                bonus = min(bonus, spread + 7 * span * log / (3 * (n - 1)))
            radius = {
                "weissman": np.sqrt(2 * (possible[h, o].sum() * np.log(2) + log) / n),
                "dkw": np.sqrt(2 * log / n),
                "paper": np.sqrt(states * np.log(n / delta) / n),
            }[method]
            best = v[h + 1 : h + 1 + horizon][possible[h, o]].max()
            q[h, s, o] = min(rewards.mean() + scale * bonus, longest * high)
            q[h, s, o] += moved_mean(later, min(scale * radius / 2, 1), best)
        q[h] = np.where(problem.initiation[h], q[h], -np.inf)
        startable = problem.initiation[h].any(1)
        v[h] = np.where(startable, np.minimum(q[h].max(1), high * (horizon - h)), 0)
    return v[: horizon + 1], q
