"""Lazy replanning: its rule, and that it skips work under `vmap`."""

import jax
import numpy as np

import hrljax as hj
from hrljax.online import UCRL, run
from hrljax.online.playing import player
from hrljax.sampling.episodes import seed_words

MDP, OPTIONS = hj.envs.river(states=3, horizon=6, duration=2, option_noise=0.1)
KEYS, EPISODES = jax.random.split(jax.random.key(0), 4), 1000
CALLS = []


class Counting(UCRL):
    """Notes every time that its planning really runs, for a whole batch."""

    def policy(self, task, state, key):
        jax.debug.callback(lambda: CALLS.append(None))
        return super().policy(task, state, key)


def test_a_batch_plans_only_when_counts_double():
    learner = Counting(0.3, lazy=True, pool=True)
    runs = jax.jit(jax.vmap(lambda key: run(key, MDP, OPTIONS, learner, EPISODES)))(KEYS)
    jax.effects_barrier()
    assert runs.state.plans.max() <= len(CALLS) < EPISODES / 10

    # The last member again, one episode at a time.
    task, plain = hj.Task.of(MDP, OPTIONS), UCRL(0.3, pool=True)
    play, seed = player(MDP, OPTIONS, runs.state.grid), seed_words(jax.random.split(KEYS[3])[0])
    step = jax.jit(lambda state, choice, k: plain.update(task, state, play(seed, choice[::2], k)))
    state, planned, plans, losses = plain.init(task), None, 0, []
    for number in range(EPISODES):
        count = np.asarray(state.count)
        if planned is None or np.any((count > planned) & (count >= 2 * planned)):
            policy, planned, plans = plain.policy(task, state), count, plans + 1
            loss = float(hj.solve(MDP, OPTIONS).value) - float(hj.evaluate(MDP, policy).value)
        state = step(state, policy.choice, number)
        losses.append(loss)
    assert np.asarray(runs.state.plans)[3] == plans
    np.testing.assert_allclose(np.asarray(runs.regret)[3], np.cumsum(losses), atol=1e-9)
