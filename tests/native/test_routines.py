"""Each native routine against its JAX form, at every vector level, on odd sizes and bad input."""

import dataclasses
from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hrljax as hj
from hrljax.confidence.betting import betting_lower
from hrljax.native import library
from hrljax.offline import PEVIO
from hrljax.offline.stitching import Rows, replay

pytestmark = pytest.mark.skipif(not library.status().level, reason=str(library.status()))
KEY = jax.random.key(7)
CALL = f"custom_call @{library.TARGET}"


@dataclasses.dataclass(frozen=True)
class Shape:
    states: int
    actions: int
    options: int  # 0 for the actions themselves
    outcomes: int = 0  # 0 for dense dynamics
    horizon: int = 7
    varying: str = ""  # which of the model, the options and the choice have a step axis
    clocks: tuple[int, int] = (1, 1)
    limits: object = None
    reward: str = "fixed"
    x64: bool = False


# Between them they take every branch of the routines, with sizes that fill no vector.
SHAPES = {
    "flat dense": Shape(13, 3, 0, reward="coin"),
    "flat dense wide": Shape(45, 5, 0, varying="choice", x64=True),
    "flat dense varying": Shape(11, 3, 0, varying="model", reward="outcome"),
    "flat sparse": Shape(37, 6, 0, 3, x64=True),
    "flat sparse varying": Shape(11, 2, 0, 3, varying="model"),
    "tiny": Shape(2, 1, 1, horizon=1),
    "one step": Shape(9, 2, 5, 19, varying="model options", limits=1, reward="coin"),
    "folded": Shape(19, 3, 5, limits=(2, None, 5, 1, None), varying="choice"),
    "dense varying": Shape(10, 5, 3, varying="model options", x64=True),
    "dense clocked": Shape(5, 2, 3, clocks=(3, 1), reward="outcome", x64=True),
    "sparse": Shape(23, 4, 3, 4, varying="choice", reward="coin"),
    "sparse clocked": Shape(7, 3, 9, 2, clocks=(2, 2), limits=4, x64=True),
    "sparse varying": Shape(6, 7, 18, 6, varying="model options", clocks=(1, 3), reward="outcome"),
}


def problem(shape, seed):
    """A policy on a model with a terminal state, a forbidden action and initiation sets."""
    rng = np.random.default_rng(seed)
    states, actions, options = shape.states, shape.actions, shape.options or shape.actions
    model, own, chooser = (
        shape.horizon if part in shape.varying else 1 for part in ("model", "options", "choice")
    )

    def law(*axes, possible=True):
        weights = rng.random(axes) * (rng.random(axes) < 0.7) + (np.arange(axes[-1]) == 0) / 9
        weights *= possible
        return weights / weights.sum(-1, keepdims=True)

    allowed = np.ones((states, actions), bool)
    allowed[0, 1:] = False
    rows = model, states, actions, shape.outcomes or states
    dynamics = law(*rows)
    if shape.outcomes:  # some outcomes lead from neighbours to neighbours, and the others anywhere
        beside = (np.arange(states)[:, None, None] + np.arange(shape.outcomes)) % states
        successor = np.where(rng.random(rows[-2:]) < 0.5, beside, rng.integers(states, size=rows))
        dynamics = hj.Sparse(successor, dynamics)
    reward = {
        "fixed": rng.uniform(-1, 2, rows[:-1]),
        "coin": hj.Bernoulli(rng.uniform(-0.2, 1.2, rows[:-1]).clip(0, 1)),
        "outcome": hj.OutcomeReward(rng.uniform(-1, 2, rows)),
    }[shape.reward]
    terminal = (np.arange(states) == states - 1) & (seed % 2 == 0)
    mdp = hj.MDP(dynamics, reward, law(states), shape.horizon, allowed=allowed, terminal=terminal)
    initiation = (rng.random((own, states, options)) < 0.7) | (np.arange(options) == 0)
    option_set = hj.Options.primitive(allowed)
    if shape.options:
        option_set = hj.Options.clocked(
            law(own, shape.clocks[0], states, options, actions, possible=allowed[:, None]),
            rng.uniform(-0.5, 1.2, (own, shape.clocks[1], states, options)).clip(0, 1),
            initiation=initiation,
            max_duration=shape.limits,
        )
    available = np.asarray(option_set.initiation)
    choice = law(max(chooser, len(available)), states, options, possible=available)
    return mdp, hj.Policy(option_set, choice)


@pytest.fixture(params=SHAPES)
def shape(request):
    with jax.enable_x64(SHAPES[request.param].x64):
        yield SHAPES[request.param]


class Forms:
    """A function compiled twice: with the routines, and as exported, which is without them."""

    def __init__(self, routine, function, *args):
        lowered = jax.jit(function).lower(*args)
        exported = jax.export.export(jax.jit(function))(*args)
        assert f'routine = "{routine}"' in lowered.as_text()
        assert CALL not in exported.mlir_module()
        self.native, self.reference = lowered.compile(), jax.jit(exported.call)

    def results(self, *args):
        """The JAX form's result beside the routines' at each level."""
        expected = jax.device_get(self.reference(*args))
        try:
            for level in library.usable_levels():
                library.use(level)
                yield jax.device_get(self.native(*args)), expected
        finally:
            library.use(library.status().level)

    def agree(self, *args, exactly=False):
        tolerance = 0 if exactly else 1e-11 if jax.enable_x64.value else 2e-5
        for found, expected in self.results(*args):
            paths, _ = jax.tree.flatten_with_path(expected)
            for (path, theirs), ours in zip(paths, jax.tree.leaves(found), strict=True):
                assert ours.dtype == theirs.dtype
                place = jax.tree_util.keystr(path)
                assert_allclose(ours * 1, theirs * 1, tolerance, tolerance, err_msg=place)
        return expected


def with_entry(tree, where, value, rng):
    """A record with one entry of a table changed, behind the back of its checks."""
    table = np.array(where(tree))
    table.flat[rng.integers(table.size)] = value
    return eqx.tree_at(where, tree, jax.device_put(table))


def spoiled(mdp, policy):
    """The problem with a NaN in each of its laws in turn, and with successors that are no state."""
    rng = np.random.default_rng(0)
    laws = [lambda p: p[0].initial, lambda p: jax.tree.leaves(p[0].reward)[0]]
    laws += [lambda p: jax.tree.leaves(p[0].transition)[-1]]
    if not policy.options.is_primitive:
        laws += [lambda p: p[1].options.policy, lambda p: p[1].options.termination]
    for where in laws:
        yield with_entry((mdp, policy), where, np.nan, rng)
    yield mdp, policy.with_fields(choice=jax.device_put(np.array(policy.choice) * np.nan))
    if isinstance(mdp.transition, hj.Sparse):
        for index in (-1, mdp.num_states, 2**31 - 1, -(2**31)):
            yield with_entry((mdp, policy), lambda p: p[0].transition.successor, index, rng)


def scrambled(tree, rng):
    """Every table with extreme values at a tenth of its places."""

    def scramble(leaf):
        table = np.array(leaf)
        extremes = {"f": [np.nan, np.inf, -np.inf, -3, 1e30, 0], "i": [-1, 2**31 - 1, -(2**31), 99]}
        wild = rng.choice(extremes.get(table.dtype.kind, [True, False]), table.shape)
        return np.where(rng.random(table.shape) < 0.1, wild, table).astype(table.dtype)

    return jax.tree.map(lambda leaf: scramble(leaf) if rng.random() < 0.3 else leaf, tree)


def survives_anything(forms, *args):
    """Under the sanitisers this shows any access outside an array. A rerun shows stale memory."""
    rng = np.random.default_rng(1)
    for _ in range(12):
        wild = scrambled(args, rng)
        for level in library.usable_levels():
            library.use(level)
            first, again = (jax.device_get(forms.native(*wild)) for _ in range(2))
            jax.tree.map(assert_array_equal, first, again)
    library.use(library.status().level)


def test_simulate(shape):
    def play(mdp, policy):
        return hj.simulate(KEY, mdp, policy, 277)

    forms = Forms("simulate", play, *problem(shape, 0))
    for seed in range(4):
        episodes = forms.agree(*problem(shape, seed), exactly=True)
        assert np.isfinite(episodes.rewards).all()
    for bad in spoiled(*problem(shape, 0)):
        for found, expected in forms.results(*bad):
            assert np.isnan(found.rewards).all()
            assert found.taken.any()  # or a reader would take the NaN for padding
            assert np.isnan(expected.rewards).all()
    survives_anything(forms, *problem(shape, 0))


def test_solve_and_evaluate(shape):
    def plan(mdp, policy):
        best = hj.solve(mdp, policy.options)
        return hj.evaluate(mdp, policy), best.value, best.values, best.q, best.best_option

    forms = Forms("values", plan, *problem(shape, 0))
    for seed in range(4):
        mdp, policy = problem(shape, seed)
        discounted = mdp.with_fields(discount=mdp.discount * (0.9 if seed > 1 else 1))
        assert np.isfinite(forms.agree(discounted, policy)[1])
    for bad in spoiled(*problem(shape, 0)):
        assert np.isnan(forms.agree(*bad)[0].value)
    survives_anything(forms, *problem(shape, 0))


@pytest.mark.parametrize("outcomes", [0, 3])
@pytest.mark.parametrize("x64", [False, True])
def test_ties_go_to_the_lowest_index_up_to_rounding(outcomes, x64):
    with jax.enable_x64(x64):
        mdp, _ = problem(Shape(11, 4, 0, outcomes, horizon=1), 1)
        # Action 3 is best by rounding alone, and action 0 is clearly worse.
        eps = np.finfo(mdp.dtype).eps
        reward = np.tile([1 - 1e4 * eps, 1, 1, 1 + eps], (11, 1))
        mdp = hj.MDP(mdp.transition, reward, 0, 1)
        assert (Forms("values", hj.solve, mdp).agree(mdp, exactly=True).best_option == 1).all()


@pytest.mark.parametrize("name", ["flat dense", "tiny", "folded", "dense varying"])
def test_option_kernels(name):
    shape = SHAPES[name]

    def model(mdp, policy):
        return hj.option_model(
            mdp.with_fields(discount=mdp.discount * 0.9), policy.options, durations=4
        )

    with jax.enable_x64(shape.x64):
        forms = Forms("option_kernels", model, *problem(shape, 0))
        for seed in range(2):
            assert forms.agree(*problem(shape, seed)).stop.sum() > 0
        survives_anything(forms, *problem(shape, 0))


def test_option_kernels_on_several_threads():
    with jax.enable_x64(False):
        mdp, policy = problem(Shape(51, 2, 4, horizon=9), 0)
        Forms("option_kernels", hj.option_model, mdp, policy.options).agree(mdp, policy.options)


def test_the_check_of_options(shape):
    def suits(mdp, options):
        return ~jnp.isnan(hj.Task.of(mdp, options).initial[0])

    mdp, policy = problem(shape, 0)
    forms, rng, verdicts = (
        Forms("option_checks", suits, mdp, policy.options),
        np.random.default_rng(2),
        set(),
    )
    for seed in range(40):
        mdp, policy = problem(shape, seed)
        # Hide a state from the options, or forbid an action there. Either may be out of reach.
        options, state = policy.options, rng.integers(shape.states)
        initiation, allowed = np.array(options.initiation), np.array(mdp.allowed)
        termination = np.array(options.termination)
        initiation[rng.integers(len(initiation)) :, state] &= seed % 4 == 0
        allowed[state, rng.integers(shape.actions)] &= seed % 3 > 0
        if shape.options and shape.limits != 1:
            termination[:, :, state] = rng.integers(2)
        mdp = mdp.with_fields(allowed=allowed, initial=np.eye(shape.states, dtype=mdp.dtype)[0])
        options = options.with_fields(initiation=initiation, termination=termination)
        verdicts.add(bool(forms.agree(mdp, options)))
    assert verdicts == {False, True}
    survives_anything(forms, mdp, options)


@cache
def data(name, count):
    """A task and episodes, of which some are cut off, inside an option or between two."""
    mdp, policy = problem(SHAPES[name], 0)
    episodes = jax.device_get(hj.simulate(KEY, mdp, policy, count))
    lengths = np.minimum(episodes.lengths, np.random.default_rng(3).integers(30, size=count))
    fields = episodes.states, episodes.actions, episodes.rewards, episodes.option_ids
    terminated = episodes.terminated & (lengths == episodes.lengths)
    episodes = hj.Episodes(*fields, episodes.decisions, lengths, terminated)
    return hj.Task.of(mdp, policy.options), episodes, policy


@pytest.mark.parametrize(
    ("name", "count", "settings"),
    [
        ("sparse", 333, {}),
        ("sparse", 4500, {"width": "best"}),  # three blocks of a compensated sum
        ("flat dense", 2500, {"width": "bernstein", "split": "fold"}),
        ("flat sparse", 77, {"break_ties": True}),
        ("dense varying", 901, {"width": "best", "split": "trim"}),
        ("tiny", 1, {}),
    ],
)
def test_pevio_with_a_sweep_of_scales(name, count, settings):
    def fit(task, episodes, policy):
        def at(scale):
            learner = PEVIO(scale, **settings)
            fitted = learner.fit(task, episodes, KEY)
            given = learner.evaluate(task, episodes, policy.with_fields(options=task.options), KEY)
            return fitted, given.values, given.q

        return jax.vmap(at)(jnp.array([0, 0.01, 1.0]))

    with jax.enable_x64(SHAPES[name].x64):
        task, episodes, policy = data(name, count)
        forms, rng = Forms("pevio", fit, task, episodes, policy), np.random.default_rng(4)
        assert np.isfinite(forms.agree(task, episodes, policy)[0].value).all()
        faults = [
            (lambda e: e.states, (-1, task.num_states, 2**31 - 1)),
            (lambda e: e.actions, (-(2**31), task.num_actions)),
            (lambda e: e.rewards, (np.nan, np.inf)),
            (lambda e: e.option_ids, () if task.options.is_primitive else (-1, task.num_options)),
        ]
        bad = [with_entry(episodes, where, x, rng) for where, values in faults for x in values]
        bad += [
            episodes.with_fields(rewards=episodes.rewards + 9, lengths=episodes.lengths * 0 + 1)
        ]
        for wrong in bad:
            for found, expected in forms.results(task, wrong, policy):
                assert np.isnan([found[0].value, expected[0].value]).all()
                assert found[0].doubts["invalid"].all()
        survives_anything(forms, task, episodes, policy)


def test_pevio_on_a_traced_number_of_episodes():
    def fit(task, episodes, used):
        return PEVIO(0.01).needs(task).fit_first(task, episodes, KEY, used)

    with jax.enable_x64(False):
        task, episodes, _ = data("sparse", 333)
        forms = Forms("pevio", fit, task, episodes, 0)
        visits = [
            forms.agree(task, episodes, used).visits.sum() for used in (-5, 0, 99, 333, 2**30)
        ]
        assert visits[0] == visits[1] == 0 < visits[2] < visits[3] == visits[4]


def test_pevio_on_decisions_alone():
    with jax.enable_x64(False):
        task, episodes, _ = data("sparse", 333)
        log = episodes.decisions_only()
        forms = Forms("pevio", lambda task, log: PEVIO().fit(task, log), task, log)
        assert forms.agree(task, log).doubts["cut_off"]
        survives_anything(forms, task, log)


@pytest.mark.parametrize("name", ["flat dense", "folded", "sparse"])
def test_shared_and_mapped_arguments_on_two_axes(name):
    """Enough items that the routines use threads, and tables that change on only one axis."""

    def replicate(key, mdp, policy):
        episodes = hj.simulate(key, mdp, policy, 700)
        fit = PEVIO().fit(hj.Task.of(mdp, policy.options), episodes)
        return episodes, fit.q, hj.evaluate(mdp, policy), hj.solve(mdp, policy.options).values

    with jax.enable_x64(False):
        mdps, policies = hj.stack(problem(SHAPES[name], seed) for seed in range(9))
        inner = jax.vmap(replicate, (0, None, 0))
        args = jax.random.split(KEY, 9), mdps, policies
        Forms("pevio", jax.vmap(inner, (None, 0, None)), *args).agree(*args)


def test_tables_of_the_wrong_shape_are_refused():
    mdp, _ = problem(SHAPES["flat dense"], 0)
    with pytest.raises(Exception, match="initial has a shape or type unlike the other tables'"):
        hj.solve(mdp.with_fields(initial=mdp.initial[:-1])).value.block_until_ready()


@pytest.mark.parametrize(
    ("name", "pooled", "decisions"),
    [
        ("flat dense", True, False),
        ("sparse clocked", True, False),
        ("sparse varying", False, False),
        ("folded", True, True),
    ],
)
def test_replay(name, pooled, decisions):
    shape, rng, count = SHAPES[name], np.random.default_rng(0), 2501
    with jax.enable_x64(shape.x64):
        mdp, policy = problem(shape, 0)
        choices = policy.options.num_options if decisions else shape.actions
        layers = np.arange(shape.horizon, dtype=np.int32) * (not pooled)
        cells = (layers.max() + 1) * shape.states * choices
        rows = Rows(
            rng.integers(-1, cells, count, np.int32),
            jnp.asarray(rng.random(count)),
            rng.integers(-decisions, shape.states, count, np.int32),
            rng.integers(1, 4, count, np.int32) if decisions else None,
        )
        starts = rng.integers(shape.states, size=777, dtype=np.int32)
        args = np.array([5, 9], np.uint32), rows, starts, policy, mdp.terminal, layers
        forms = Forms("replay", lambda *args: replay(*args, pooled=pooled), *args)
        assert 0.02 < np.mean(forms.agree(*args).step == shape.horizon) < 0.98
        survives_anything(forms, *args)


@pytest.mark.parametrize("x64", [False, True])
def test_betting(x64):
    with jax.enable_x64(x64):
        rng = np.random.default_rng(0)
        samples = rng.gamma([[0.1], [1], [50], [50]], size=(4, 301)) * (np.arange(301) < 200)
        args = jnp.asarray(samples), jnp.array([0.5, 0.05, 0.01, np.nan])
        forms = Forms("betting", jax.vmap(betting_lower), *args)
        assert np.isnan(forms.agree(*args)).tolist() == [False, False, False, True]
        survives_anything(forms, *args)
