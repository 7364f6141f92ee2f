"""The `lower` certificate on many tables of counts, against vectorised NumPy."""

import jax
import numpy as np

import hrljax as hj
from benchmarks.harness import Race, Workload

TABLES, STATES, ACTIONS, OPTIONS, HORIZON, EPISODES, DELTA = 256, 10, 3, 3, 20, 30_000, 0.05


def numpy_kl_lower(mean: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Newton's method on `ln(mean / p)`, which needs far fewer passes than bisection."""
    q = np.where(mean > 0, mean, 1)
    odds, target = q / np.maximum(1 - q, 1e-18), radius / q
    u = target + np.minimum(np.sqrt(2 * target / (1 + odds)), 1)
    for _ in range(5):
        moved = odds * -np.expm1(-u)
        u -= (u - np.log1p(moved) / odds - target) * (1 + moved) / (moved + moved / odds)
    return mean * np.exp(-u)


def numpy_certificates(
    outcomes: np.ndarray, reward_sum: np.ndarray, policy: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The start values and the `[table, H, S]` options chosen, one step of all tables at a time."""
    arrival = np.zeros((TABLES, STATES, OPTIONS))
    chosen = np.empty((TABLES, HORIZON, STATES), int)
    for step in reversed(range(HORIZON)):
        visits = np.maximum(outcomes[:, step].sum(-1, keepdims=True), 1)
        radius = np.log(HORIZON * STATES**2 * ACTIONS * (visits + 1) / DELTA) / visits
        chance = numpy_kl_lower(outcomes[:, step] / visits, radius)
        worst = arrival.min(1, keepdims=True)
        ahead = chance.reshape(TABLES, -1, STATES) @ (arrival - worst) + worst
        gain = reward_sum[:, step, ..., None] / visits + ahead.reshape(TABLES, STATES, ACTIONS, -1)
        running = np.einsum("soa,tsao->tso", policy, gain)
        value, chosen[:, step] = running.max(-1), running.argmax(-1)
        arrival = stop * value[..., None] + (1 - stop) * running
    return value.mean(-1), chosen


def certificates() -> Race:
    key = jax.random.key(0)
    mdp, options = hj.envs.random_dense(key, STATES, ACTIONS, HORIZON, OPTIONS, option_noise=0.1)
    task, learner = hj.Task.of(mdp, options), hj.offline.ActionPEVIO(delta=DELTA)
    # The race depends on the sizes of the counts, not on how they hang together between steps.
    taken = np.asarray(hj.occupancy(mdp, hj.Policy.uniform(options)).state_action)
    expected = EPISODES * taken[..., None] * np.asarray(mdp.transition.probability)
    outcomes = np.random.default_rng(0).poisson(expected, (TABLES, *expected.shape))
    reward_sum = outcomes.sum(-1) * np.asarray(mdp.mean_reward)
    counts = hj.stack(list(map(hj.Counts, outcomes, reward_sum)))
    tables = np.asarray(options.policy)[0, 0], np.asarray(options.termination)[0, 0]

    def certify(learner: hj.offline.ActionPEVIO, task: hj.Task, counts: hj.Counts) -> tuple:
        fit = learner.fit(task, counts)
        return fit.value, fit.policy.choice

    def check(ours: tuple, theirs: tuple) -> None:
        np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-9)
        np.testing.assert_array_equal(np.argmax(ours[1], -1), theirs[1])

    certify_all = hj.batched(certify, in_axes=(None, None, 0))
    return Race(
        ours=lambda: certify_all(learner, task, counts),
        peer=lambda: numpy_certificates(outcomes, reward_sum, *tables),
        check=check,
    )


WORKLOADS = [
    Workload("certificates: lower on 256 count tables", "NumPy", 10, certificates, x64=True)
]
