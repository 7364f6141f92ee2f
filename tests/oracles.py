"""Independent answers in float64 loops. They go through the option kernels, as the papers do,
where the library goes step by step."""

import itertools

import numpy as np


def kernels(problem):
    """T and T-bar as `[H, S, O, H, S]`, and U as `[H, S, O]`."""
    horizon, states, options = problem.choice.shape
    stop, survive = np.zeros((2, horizon, states, options, horizon, states))
    utility = np.zeros((horizon, states, options))
    for h, o in itertools.product(range(horizon), range(options)):
        alive = np.eye(states)
        for d in range(horizon - h):
            pi = problem.pi[h + d, d, :, o]
            utility[h, :, o] += alive @ (pi * problem.reward[h + d]).sum(1)
            moves = np.einsum("sa,sax->sx", pi, problem.transition[h + d])
            arrived = problem.discount * alive @ moves
            beta = problem.beta[h + d + 1, d, :, o] if h + d + 1 < horizon else 1
            stop[h, :, o, d] = arrived * beta
            survive[h, :, o, d] = alive = arrived * (1 - beta)
    return stop, survive, utility


def values(problem, choice=None):
    """V and Q of a choice table, or of the best one."""
    stop, _, utility = kernels(problem)
    horizon, states, _ = utility.shape
    v, q = np.zeros((horizon + 1, states)), utility.copy()
    for h in reversed(range(horizon)):
        for d in range(horizon - h):
            q[h] += stop[h, :, :, d] @ v[h + d + 1]
        masked = np.where(problem.initiation[h], q[h], -np.inf)
        v[h] = masked.max(1) if choice is None else (choice[h] * q[h]).sum(1)
    return v, np.where(problem.initiation, q, -np.inf)


def occupancies(problem):
    """theta, q and d of the problem's policy. The problem must be undiscounted."""
    stop, survive, _ = kernels(problem)
    horizon, states, options = problem.choice.shape
    deciding = np.zeros((horizon + 1, states))
    deciding[0] = problem.initial
    chosen, running = np.zeros((2, horizon, states, options))
    taken = np.zeros(problem.reward.shape)
    for h in range(horizon):
        chosen[h] = (deciding[h] * ~problem.terminal)[:, None] * problem.choice[h]
        here = chosen[h]
        for d in range(horizon - h):
            running[h + d] += here
            taken[h + d] += np.einsum("so,soa->sa", here, problem.pi[h + d, d])
            deciding[h + d + 1] += np.einsum("so,sox->x", chosen[h], stop[h, :, :, d])
            here = np.einsum("so,sox->xo", chosen[h], survive[h, :, :, d])
    return chosen, running, taken
