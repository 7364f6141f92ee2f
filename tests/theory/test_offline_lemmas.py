"""The steps of Hu and Leung's proofs, on one small problem and 200 datasets of each size."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hrljax as hj
from hrljax.theory import reachable

H, S, A, OPTIONS, DATASETS, DELTA = 4, 3, 2, 2, 200, 0.05
RNG = np.random.default_rng(0)
TRANSITION, REWARD = RNG.dirichlet(np.full(S, 3), (H, S, A)), RNG.random((H, S, A))
PI, BETA = RNG.dirichlet(np.ones(A), (S, OPTIONS)), RNG.uniform(0.2, 0.8, (S, OPTIONS))
START = np.full(S, 1 / S)


def kernels(transition):
    """`[..., H, S, O, D, S]` T and `[..., H, S, O]` U, by the paper's backward recursions."""
    stop = np.zeros((*transition.shape[:-4], H + 1, S, OPTIONS, H, S))
    utility = np.zeros(stop.shape[:-2])
    for h in reversed(range(H)):
        moved = np.einsum("soa,...sax->...sox", PI, transition[..., h, :, :, :])
        going = moved * (1 - BETA.T[None]) * (h < H - 1)
        stop[..., h, :, :, 0, :] = moved - going
        later = stop[..., h + 1, :, :, :-1, :]
        stop[..., h, :, :, 1:, :] = np.einsum("...soy,...yodx->...sodx", going, later)
        rest = np.einsum("...soy,...yo->...so", going, utility[..., h + 1, :, :])
        utility[..., h, :, :] = np.einsum("soa,sa->so", PI, REWARD[h]) + rest
    return stop[..., :H, :, :, :, :], utility[..., :H, :, :]


STOP, UTILITY = kernels(TRANSITION)


def backup(values, stop=STOP, utility=UTILITY):
    """`U + T V` for `[N, H + 1, S]` values."""
    later = np.pad(values, [(0, 0), (0, H), (0, 0)])[:, np.add.outer(range(H), range(1, H + 1))]
    return utility + (stop * later[:, :, None, None]).sum((-2, -1))


def choices_made(choice):
    """Theta, `[N, H, S, O]`, of `[N, H, S, O]` policies."""
    deciding, chosen = np.zeros((len(choice), 2 * H + 1, S)), np.zeros(choice.shape)
    deciding[:, 0] = START
    for h in range(H):
        chosen[:, h] = deciding[:, h, :, None] * choice[:, h]
        deciding[:, h + 1 : h + 1 + H] += np.einsum("nso,sodx->ndx", chosen[:, h], STOP[h])
    return chosen


def worth(choice):
    return (choices_made(choice) * UTILITY).sum((1, 2, 3))


@pytest.fixture(scope="module")
def world():
    mdp = hj.MDP(TRANSITION, REWARD, START, H, reward_range=(0, 1))
    options = hj.Options(PI, BETA)

    @jax.jit
    def exact(mdp, options):
        seen = hj.occupancy(mdp, hj.Policy.uniform(options))
        found = hj.theory.quantities(mdp, options)
        return hj.solve(mdp, options).policy.choice, seen, found, reachable(mdp, options)

    return hj.Task.of(mdp, options), *jax.device_get(exact(mdp, options))


@jax.jit
def fit_all(learner, task, counts):
    return jax.vmap(lambda table: learner.fit(task, table))(counts)


def from_decisions(world, episodes):
    """Algorithm 1 with Subroutine 2, and the estimates of T and U behind it."""
    task, _, seen, *_ = world
    rng = np.random.default_rng(1)
    visits = rng.binomial(episodes // H, seen.chosen, (DATASETS, H, S, OPTIONS))
    laws = STOP.reshape(H, S, OPTIONS, -1)
    # Impossible outcomes come last, where NumPy would put what rounding leaves over.
    outcomes = np.zeros((*visits.shape, H * S), int)
    for h in range(H):
        outcomes[:, h, ..., : (H - h) * S] = rng.multinomial(
            visits[:, h], laws[h, ..., : (H - h) * S]
        )
    outcomes, paid = outcomes.reshape(DATASETS, *STOP.shape), visits * UTILITY
    counts = hj.OptionCounts.unchecked(outcomes=outcomes, utility_sum=paid, folded=True)
    fit = jax.device_get(fit_all(hj.offline.PEVIO.paper(DELTA), task, counts))
    return fit, outcomes / visits[..., None, None], UTILITY


def from_steps(world, episodes):
    """The same with Subroutine 3."""
    task, _, seen, _, reach = world
    rng = np.random.default_rng(2)
    visits = rng.binomial(episodes, seen.state_action, (DATASETS, H, S, A))
    outcomes = rng.multinomial(visits, TRANSITION)
    counts = hj.Counts.unchecked(outcomes=outcomes, reward_sum=visits * REWARD, successor=None)
    fit = jax.device_get(fit_all(hj.offline.ActionPEVIO("paper", reach=reach), task, counts))
    return fit, *kernels(outcomes / visits[..., None])


SUBROUTINES = pytest.mark.parametrize(
    ("learn", "episodes"), [(from_decisions, 10**4), (from_steps, 10**8)]
)


def test_proposition_1_bounds_the_decisions_and_their_cells(world):
    found = world[3]
    assert 1 < found.decisions < H
    assert found.behaviour_decisions < H
    assert found.decision_cells == np.count_nonzero(choices_made(world[1][None])) <= H * S


def test_lemma_8_extends_the_value_difference_to_any_estimate():
    rng = np.random.default_rng(3)
    q = rng.uniform(0, H, (20, H, S, OPTIONS))
    ours, other = rng.dirichlet(np.ones(OPTIONS), (2, 20, H, S))
    values = np.pad((q * ours).sum(-1), [(0, 0), (0, 1), (0, 0)])
    chosen = choices_made(other)
    terms = chosen.sum(-1, keepdims=True) * q * (ours - other) - chosen * (backup(values) - q)
    assert_allclose(values[:, 0] @ START - worth(other), terms.sum((1, 2, 3)))


def test_lemma_4_decomposes_the_suboptimality(world):
    fit, *_ = from_decisions(world, 2000)
    best, learned = np.broadcast_to(world[1], fit.q.shape), fit.policy.choice
    wanted, slack = choices_made(best), backup(fit.values) - fit.q
    greed = wanted.sum(-1, keepdims=True) * fit.q * (best - learned)
    terms = (wanted - choices_made(learned)) * slack + greed
    lost = worth(best) - worth(learned)
    assert lost.mean() > 0.01
    assert_allclose(lost, terms.sum((1, 2, 3)), atol=1e-12)


@SUBROUTINES
def test_lemmas_5_6_and_7_the_penalty_covers_the_error_and_the_fit_is_pessimistic(
    world, learn, episodes
):
    fit, stop, utility = learn(world, episodes)
    truth = backup(fit.values)
    covered = (abs(backup(fit.values, stop, utility) - truth) <= fit.penalty).all((1, 2, 3))
    assert covered.mean() >= 1 - DELTA
    assert (fit.value > 1).all()  # so the penalty is not vacuous
    slack = (truth - fit.q)[covered]
    assert (slack >= 0).all()
    assert (slack <= 2 * fit.penalty[covered]).all()


def test_lemma_9_bounds_the_distance_between_the_kernels(world):
    fit, stop, _ = from_steps(world, 10**8)
    radius = fit.penalty / H  # Eq. 31 is H times the bound of Lemma 9
    assert radius.max() < 0.2  # no two laws are more than 2 apart
    assert (abs(stop - STOP).sum((-2, -1)) <= radius).all((1, 2, 3)).mean() >= 1 - DELTA


def test_lemma_10_covers_each_transition_probability():
    """The exact chance of a miss, at p = 0.01, over a grid of counts and probabilities."""
    visits, hits = np.meshgrid([2.0, 10, 100, 1000], np.arange(1001.0), indexing="ij")
    seen = np.minimum(hits / visits, 1)
    evidence = hj.confidence.Evidence(visits, seen * (1 - seen), 1.0, 4 * 0.01)
    width = np.asarray(jax.jit(hj.confidence.bernstein)(evidence))
    chance = np.array([1e-3, 0.02, 0.2, 0.5])[:, None, None]
    law, error = stats.binom.pmf(hits, visits, chance), abs(seen - chance)
    assert (law * (error > width)).sum(-1).max() <= 4 * 0.01
    assert (law * (error > width / 4)).sum(-1).max() > 4 * 0.01


@pytest.mark.parametrize(
    ("learn", "rate", "constant"),
    [
        (from_decisions, "option_rate", np.sqrt(2 * np.log(2 * H * S * OPTIONS / DELTA))),
        (from_steps, "action_rate", 2 * np.sqrt(np.log(H * S * A / DELTA))),
    ],
)
def test_theorems_4_and_5_give_the_rate_of_theorem_3s_bound(world, learn, rate, constant):
    """The constant is what the proof's Cauchy-Schwarz step leaves, with our widths."""
    sizes, wanted = np.array([10**13, 10**15]), choices_made(world[1][None])
    bounds = [(wanted * 2 * learn(world, size)[0].penalty).sum((1, 2, 3)).mean() for size in sizes]
    ratios = np.array(bounds) / np.asarray(jax.jit(getattr(type(world[3]), rate))(world[3], sizes))
    assert_allclose(ratios[0], ratios[1], rtol=0.01)
    assert constant / 10 < ratios[0] < constant
