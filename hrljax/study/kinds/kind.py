"""What a kind of study is: a function that measures one trial, and some optional ones around it.

A new kind is a module that defines a `Kind`, and a line in `spec.names.KINDS`. Only `measure` is
required. The runner supplies the sweeps, the batches, the store and the reports. A trial holds its
learners in families, each of which one compiled program serves.
"""

import pkgutil
import re
from collections.abc import Callable, Collection, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import MDP, Options, Policy, checks
from hrljax.study.spec.names import KINDS
from hrljax.study.spec.schema import Study

# A sweep runs this many members at a time, so its working memory stops growing there.
WIDEST_SWEEP = 32
# Whatever JAX's default is set to: the others give draws that depend on the chunk.
GENERATOR = "threefry2x32"
# What marks a number of a learner's own. Its variable keeps this only if its plain name is taken.
EXTRA = "extra."
_NUMBERS = int | float | np.generic | np.ndarray | jax.Array


class Family(eqx.Module):
    """Pytrees that differ only in their numbers.

    A leaf on which all members agree is kept once, so that work that depends only on such leaves
    (the counts behind a sweep of scales, say) is done once under `vmap`.
    """

    shared: dict[int, Array]
    varying: dict[int, Array]
    constants: tuple[tuple[int, Any], ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @classmethod
    def of(cls, members: Sequence[Any]) -> "Family":
        """Join pytrees that have one `signature`."""
        shared, varying, constants = {}, {}, []
        for index, leaves in enumerate(zip(*map(jax.tree.leaves, members), strict=True)):
            first = leaves[0]
            if _is_number(first) and not all(_same(first, leaf) for leaf in leaves[1:]):
                varying[index] = jax.device_put(np.stack(leaves))
            elif eqx.is_array(first):
                shared[index] = jnp.asarray(first)
            else:
                constants.append((index, first))
        return cls(shared, varying, tuple(constants), jax.tree.structure(members[0]), len(members))

    def member(self, index: Array | int) -> Any:
        """One of the pytrees. The index may be traced."""
        leaves = {**dict(self.constants), **self.shared}
        leaves |= {position: stack[index] for position, stack in self.varying.items()}
        return jax.tree.unflatten(self.structure, [leaves[i] for i in range(len(leaves))])

    def map(self, function: Callable[..., Any], *stacks: Any) -> Any:
        """Stack `function(member, *rows)` over the members and the leading axis of `stacks`."""

        def one(index: Array | int) -> Any:
            return function(self.member(index), *jax.tree.map(lambda x: x[index], stacks))

        if self.size == 1:
            return jax.tree.map(lambda x: jnp.asarray(x)[None], one(0))
        rounds = -(-self.size // WIDEST_SWEEP)
        if rounds == 1:
            return jax.vmap(one)(jnp.arange(self.size))
        # Equal rounds, padded with the last member: a shorter last one would be compiled apart.
        padded = np.minimum(np.arange(rounds * -(-self.size // rounds)), self.size - 1)
        results = jax.lax.map(jax.vmap(one), padded.reshape(rounds, -1))
        return jax.tree.map(lambda x: x.reshape(padded.size, *x.shape[2:])[: self.size], results)


def signature(tree: Any) -> Hashable:
    """What must agree for two pytrees to share a program: all but their arrays and floats."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(_leaf_signature, leaves))


def families(trees: Sequence[Any]) -> list[tuple[list[int], Family]]:
    """Sort pytrees into families, each with the positions of its members."""
    groups: dict[Hashable, list[int]] = {}
    for position, tree in enumerate(trees):
        groups.setdefault(signature(tree), []).append(position)
    return [(group, Family.of([trees[i] for i in group])) for group in groups.values()]


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, float) or eqx.is_array(leaf)


def _same(first: Any, other: Any) -> bool:
    return first is other or np.array_equal(first, other)


def _leaf_signature(leaf: Any) -> Hashable:
    if eqx.is_array(leaf):
        return leaf.shape, leaf.dtype
    if isinstance(leaf, float):
        return float
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else id(leaf)


Measures = dict[str, Array]
MeasuredSizes = Generator[Measures, None, None]


def one_number(name: str, value: Any, dtype: np.dtype) -> Array:
    """A number that a learner returned, as a float. It is in NumPy unless it is traced."""
    if np.ndim(value) or not isinstance(value, _NUMBERS):
        found = f"has shape {np.shape(value)}" if np.ndim(value) else f"is {value!r}"
        raise ValueError(f"the returned {name} {found}, but must be one number")
    return checks.namespace(value).asarray(value).astype(dtype)


def extra_numbers(fields: Mapping[str, Any], known: Collection[str], dtype: np.dtype) -> Measures:
    """The single numbers among the other fields of a learner's result, and in its dicts."""
    extras: Measures = {}
    for name, value in fields.items():
        if name in known or not isinstance(name, str) or name.startswith("_"):
            continue
        if isinstance(value, Mapping):
            inner = {f"{name}.{key}": item for key, item in value.items() if isinstance(key, str)}
            extras |= extra_numbers(inner, (), dtype)
        elif isinstance(value, _NUMBERS) and not np.ndim(value) and _is_real(value):
            if not re.fullmatch(r"\w[\w .-]*", name):
                raise ValueError(f"the returned {name!r} cannot name a variable: use plain words")
            extras[EXTRA + name] = one_number(name, value, dtype)
    return extras


def _is_real(number: Any) -> bool:
    dtype = getattr(number, "dtype", type(number))
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_))


# On one CPU core: simulating a step, and reading one entry of a model in a backward pass.
_SECONDS_PER_STEP, _SECONDS_PER_ENTRY = 6e-9, 0.5e-9


@dataclass(frozen=True)
class Variable:
    """How reports treat a result variable. It is stored as the variable's attributes.

    Attributes:
        long_name: The words on an axis.
        role: `"headline"` is the one variable of a kind's table and figure, by default its first.
            `"upper"` and `"lower"` are bounds: they are drawn beside `of`, and the report counts
            how often they held. A `"rate"` is drawn beside `of` and marked as a rate.
            A `"problem"` variable depends on neither the learner nor the episodes.
            A `"shown"` one gets a table of its own after the headline's.
        of: The variable that a bound or a rate is about.
        valid: A variable that is true where a bound is guaranteed.
        common: The variable that replaces a headline when learners have different option sets,
            and so different optima.
        better: `"higher"` if learners aim for more of it. Otherwise they aim for less.
        optional: `"yes"` if only some learners record it. A setting that is all NaN has not failed.
        log: `"yes"` if its curves need a logarithmic axis.
        worst: A share, such as `"0.01"`. Its mean is then over that share of the replicates
            in which it is lowest.
    """

    long_name: str
    role: Literal["", "headline", "upper", "lower", "rate", "problem", "shown"] = ""
    of: str = ""
    valid: str = ""
    common: str = ""
    better: Literal["", "higher"] = ""
    optional: Literal["", "yes"] = ""
    log: Literal["", "yes"] = ""
    worst: str = ""


class Learners(eqx.Module):
    """Learners of one structure: `family.map(f)` runs `f(learner)` for them all under `vmap`."""

    family: Family
    flat: bool = eqx.field(static=True)

    def options(self, mdp: MDP, options: Options) -> Options:
        """What they learn with: the world's options or, if `flat`, its actions."""
        return Options.primitive(mdp.allowed) if self.flat else options


@dataclass(frozen=True, eq=False)
class Untraced:
    """A learner that declares `traceable = False`, with how messages name it."""

    learner: Any
    flat: bool
    place: str


class Trial(eqx.Module):
    """What a kind is given: one replicate of one world, with every learner of the study.

    Attributes:
        key: The replicate's random key, which depends on the seed and its number alone.
        mdp: The true model.
        options: The world's options.
        behaviour: Who logs episodes, or None if the study names nobody.
        learners: The study's learners, in groups of one structure.
        episodes: The study's rising numbers of episodes.
        theory: Whether the study asks for the papers' quantities.
        structure: What `Kind.structure` said of the world, or None if the world is random.
        state: What the last segment left, for a kind that has `Segments`.
        target_policy: Whose value is to be estimated, or None if the study names nobody.
        untraced: The learners that are not among `learners`, and that `OnHost` measures.
    """

    key: Array
    mdp: MDP
    options: Options
    behaviour: Policy | None
    learners: tuple[Learners, ...]
    episodes: tuple[int, ...] = eqx.field(static=True)
    theory: bool = eqx.field(static=True, default=False)
    structure: Any = eqx.field(static=True, default=None)
    state: Any = None
    target_policy: Policy | None = None
    untraced: tuple[Untraced, ...] = eqx.field(static=True, default=())

    @property
    def num_learners(self) -> int:
        """How many learners there are, counting each swept value."""
        return sum(learners.family.size for learners in self.learners)

    @property
    def episode_seconds(self) -> float:
        """About what simulating one episode takes on a CPU core."""
        return _SECONDS_PER_STEP * self.mdp.horizon

    @property
    def planning_seconds(self) -> float:
        """About what a backward pass takes on a CPU core. It reads H S A (B + O) entries."""
        entries = self.mdp.transition.probability[0].size
        entries += self.mdp.allowed.size * self.options.num_options
        return _SECONDS_PER_ENTRY * self.mdp.horizon * entries

    def for_each_learner(self, score: Callable[[Any, Options], Measures]) -> list[Measures]:
        """Measure the learners one at a time, and arrange that as `Kind.measure` returns it.

        Args:
            score: Takes a learner and the options that it learns with. Returns variables by name,
                each a scalar or `[episodes]`.

        Returns:
            For each group of `learners`, the variables as `[members, episodes]`.
        """

        def row(options: Options, learner: Any) -> Measures:
            scores = score(learner, options)
            return {name: jnp.broadcast_to(x, (len(self.episodes),)) for name, x in scores.items()}

        return [
            learners.family.map(partial(row, learners.options(self.mdp, self.options)))
            for learners in self.learners
        ]


@dataclass(frozen=True)
class Segments:
    """How a long replicate is cut up. The runner saves its state after every segment.

    Attributes:
        lengths: The episodes in each segment of a study. Each distinct length is compiled once.
        start: The state before any episode: a pytree of arrays.
        advance: `advance(trial, done, length)` is `trial.state`, in the same shapes, `length`
            episodes after the first `done`.
    """

    lengths: Callable[[Study], Sequence[int]]
    start: Callable[[Trial], Any]
    advance: Callable[[Trial, Array, int], Any]


@dataclass(frozen=True)
class OnHost:
    """How a kind runs untraced learners, one trial at a time in plain Python.

    Attributes:
        hand_over: The arrays that they need of a trial. It is compiled together with
            `Kind.measure`, so their data are those of the other learners to the last bit.
        measure: `measure(handed, untraced, episodes)` gets those in NumPy, and yields the
            learner's variables at each size in turn.
    """

    hand_over: Callable[[Trial], Any]
    measure: Callable[[Any, Untraced, Sequence[int]], MeasuredSizes]


def _default_cost(trial: Trial) -> float:
    """Each learner simulates the largest dataset, and plans once for each size."""
    simulating = trial.episodes[-1] * trial.episode_seconds
    return trial.num_learners * (simulating + len(trial.episodes) * trial.planning_seconds)


@dataclass(frozen=True, eq=False)
class Kind:
    """What `kind = "..."` stands for. Functions of a `Trial` are traced, under `jit` and `vmap`.

    Attributes:
        measure: For each group of `trial.learners`, variables that broadcast to
            `[members, episodes]`. `Trial.for_each_learner` builds that list.
        variables: How reports treat each variable. One that is not listed is shown by its name.
        check: `check(study, mdp, options, behaviour, learner)` raises `ValueError` if the learner
            cannot learn these options here. Its arguments are concrete.
        needs_float64: `needs_float64(study, learners)` turns on 64-bit numbers although the study
            does not ask for them.
        cost: The seconds that a whole trial takes on one CPU core, worked out from its shapes. It
            only sizes batches, so an error of a factor of several is harmless.
        structure: What is worth compiling in of a concrete model and its options.
        segments: For replicates that are too long to lose.
        on_host: For learners that declare `traceable = False`, which are otherwise refused.
    """

    measure: Callable[[Trial], Sequence[Measures]]
    variables: Mapping[str, Variable] = field(default_factory=dict)
    check: Callable[[Study, MDP, Options, Policy | None, Any], None] = lambda *_: None
    needs_float64: Callable[[Study, Sequence[Any]], bool] = lambda *_: False
    cost: Callable[[Trial], float] = _default_cost
    structure: Callable[[MDP, Options], Hashable] = lambda *_: None
    segments: Segments | None = None
    on_host: OnHost | None = None

    def variable_names(self, measured: Collection[str], taken: Collection[str]) -> dict[str, str]:
        """The variable of each measure. An extra number has its plain name, if that is free."""
        taken = {*taken, *self.variables, *measured}
        plain = {name: name.removeprefix(EXTRA) for name in measured}
        return {name: name if short in taken else short for name, short in plain.items()}

    def describe(self, measure: str) -> Variable:
        """How reports treat a measure, listed or not."""
        unlisted = Variable(measure.removeprefix(EXTRA), optional="yes" if EXTRA in measure else "")
        return self.variables.get(measure, unlisted)


def load_kind(name: str) -> Kind:
    """Import the kind that a study names."""
    return pkgutil.resolve_name(KINDS[name])
