"""Small random problems, as plain arrays for the oracles and as records for the library."""

from dataclasses import dataclass

import numpy as np

import hrljax as hj


@dataclass
class Problem:
    """Every array is spelled out in full: no axis is left to broadcast."""

    transition: np.ndarray  # [H, S, A, S]
    reward: np.ndarray  # [H, S, A]
    initial: np.ndarray  # [S]
    terminal: np.ndarray  # [S]
    discount: float
    pi: np.ndarray  # [H, H, S, O, A], by step and by actions taken so far
    beta: np.ndarray  # [H, H, S, O]
    initiation: np.ndarray  # [H, S, O]
    choice: np.ndarray  # [H, S, O]
    mdp: hj.MDP
    options: hj.Options
    policy: hj.Policy


# Between them these use every form of transition, reward and option.
FORMS = {
    "dense-markov": {},
    "dense-varying-limited": {"varying": True, "limits": (2, None, 3), "rewards": "bernoulli"},
    "dense-clocked": {"clocks": 3, "rewards": "outcome"},
    "sparse-markov": {"sparse": True, "rewards": "outcome"},
    "sparse-varying-clocked": {
        "sparse": True,
        "varying": True,
        "clocks": 2,
        "limits": (4, 1, None),
    },
    "one-step": {"sparse": True, "limits": 1},
}


def random_problem(
    seed,
    *,
    sparse=False,
    varying=False,
    clocks=1,
    limits=None,
    rewards="fixed",
    discount=1.0,
    horizon=6,
):
    """A problem with a terminal state, forbidden actions, initiation sets and negative rewards."""
    rng = np.random.default_rng(seed)
    states, actions, options, outcomes = 5, 2, 3, 3 if sparse else 5
    steps = horizon if varying else 1
    terminal = np.arange(states) == states - 1
    allowed = np.ones((states, actions), bool)
    allowed[1, rng.integers(actions)] = False

    shape = (steps, states, actions, outcomes)
    successor = rng.integers(states, size=shape) if sparse else np.indices(shape)[-1]
    weights = rng.random(shape) * np.where(successor == states - 1, 0.3, 1)
    weights[..., 1] *= rng.random(shape[:-1]) < 0.7
    probability = weights / weights.sum(-1, keepdims=True)
    values = rng.uniform(-1, 2, shape)
    mean = {
        "fixed": values[..., 0],
        "bernoulli": (values[..., 0] + 1) / 3,
        "outcome": (probability * values).sum(-1),
    }[rewards]

    pi = rng.random((steps, clocks, states, options, actions)) * allowed[:, None]
    pi /= pi.sum(-1, keepdims=True)
    beta = rng.uniform(-0.2, 1.1, (steps, clocks, states, options)).clip(0, 1)
    initiation = rng.random((steps, states, options)) < 0.7
    initiation[..., -1] |= ~initiation.any(-1)
    choice = rng.random((horizon, states, options)) * initiation
    choice /= choice.sum(-1, keepdims=True)
    initial = rng.dirichlet(np.ones(states))

    def given(table):
        return table if varying else table[0]

    mdp = hj.MDP(
        hj.Sparse(given(successor), given(probability)) if sparse else given(probability),
        {
            "fixed": given(mean),
            "bernoulli": hj.Bernoulli(given(mean)),
            "outcome": hj.OutcomeReward(given(values)),
        }[rewards],
        initial,
        horizon=horizon,
        allowed=allowed,
        terminal=terminal,
        discount=discount,
    )
    keywords = {"initiation": given(initiation), "max_duration": limits}
    if clocks > 1:
        option_set = hj.Options.clocked(given(pi), given(beta), **keywords)
    else:
        option_set = hj.Options(given(pi[:, 0]), given(beta[:, 0]), **keywords)

    transition = np.einsum("hsab,hsabx->hsax", probability, np.eye(states)[successor])
    unused = ~allowed | terminal[:, None]
    transition = np.where(unused[..., None], np.eye(states)[:, None], transition)
    step, clock = np.arange(horizon) % steps, np.minimum(np.arange(horizon), clocks - 1)
    full_beta = beta[step][:, clock]
    for option, limit in enumerate(np.broadcast_to(np.array(limits), options)):
        if limit is not None:
            full_beta[:, limit - 1 :, :, option] = 1
    full_beta[:, :, terminal] = 1
    return Problem(
        transition=transition[step],
        reward=np.where(unused, 0, mean)[step],
        initial=initial,
        terminal=terminal,
        discount=discount,
        pi=pi[step][:, clock],
        beta=full_beta,
        initiation=initiation[step],
        choice=choice,
        mdp=mdp,
        options=option_set,
        policy=hj.Policy(option_set, choice),
    )
