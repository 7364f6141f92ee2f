"""Rules that name only part of a state, such as `ward=3` for a log of ages and wards.

A rule covers every logged state that agrees with it. Where rules overlap, the one that names all
of the others' columns holds, so `age=old, ward=3` is an exception to `ward=3`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from hrljax.analysis.bins import Range, bin_range
from hrljax.analysis.diagnostics import Effect, Finding
from hrljax.io import PolicyTable
from hrljax.io.labels import EMPTY, Label, find_labels
from hrljax.io.logs.parts import label_parts


def spelled_out(table: PolicyTable, states: Sequence[Label]) -> tuple[PolicyTable, list[Finding]]:
    """The same policy, with a rule's rows repeated for each of these states that it decides."""
    places = find_labels(table.state_labels, states)
    if (places != EMPTY).all():
        return table, []
    covers = _coverage(table.state_labels, places, states)
    rules = np.unique(covers["label"][places[covers["label"]] == EMPTY])
    if not len(rules):
        return table, []
    rows = pd.DataFrame({"label": table.state, "step": 0 if table.step is None else table.step})
    claims = _most_specific(rows.drop_duplicates().merge(covers, on="label"), table, states)
    decided = rows.reset_index(names="row").merge(claims, on=["label", "step"])

    # A label that covers nothing stays, to be reported as one that the log lacks.
    idle = np.flatnonzero(~np.isin(table.state, covers["label"]))
    row = np.concatenate([decided["row"], idle])
    used, state = np.unique(
        np.concatenate([decided["state"], len(states) + table.state[idle]]), return_inverse=True
    )
    labels = (*states, *table.state_labels)
    spelled = replace(
        table,
        state_labels=tuple(labels[place] for place in used),
        state=state,
        step=None if table.step is None else table.step[row],
        choice=table.choice[row],
        probability=table.probability[row],
    )
    # A row that covers nothing may be a mistyped exception, which a broader rule would hide.
    said = ("rules", Effect.NOTE, rules), ("idle_rules", Effect.WARNING, table.state[idle])
    return spelled, [
        Finding(code, effect, {"count": len(set(own)), "example": table.state_labels[own[0]]})
        for code, effect, own in said
        if len(own)
    ]


def _coverage(labels: Sequence[Label], places: np.ndarray, states: Sequence[Label]) -> pd.DataFrame:
    """A row for each label and each state that it covers, with a bit for each column it names."""
    logged = [label_parts(state) for state in states]
    bits = {name: 1 << n for n, name in enumerate({name for parts in logged for name in parts})}
    found = [
        (label, state, sum(bits[name] for name in logged[state]))
        for label, state in enumerate(places.tolist())
        if state != EMPTY
    ]
    asked = {n: label_parts(labels[n]) for n in np.flatnonzero(places == EMPTY).tolist()}
    asked = {n: parts for n, parts in asked.items() if parts and parts.keys() <= bits.keys()}
    meanings = {name: _meanings(name, asked.values(), logged) for name in bits}
    # By the columns that they name, and then by their values: each state takes one look-up a set.
    rules: dict[tuple[str, ...], dict[tuple[str | None, ...], list[int]]] = defaultdict(dict)
    for label, parts in asked.items():
        names = tuple(sorted(parts))
        for values in product(*(meanings[name][parts[name]] for name in names)):
            rules[names].setdefault(values, []).append(label)
    for names, by_value in rules.items():
        named = sum(bits[name] for name in names)
        for state, parts in enumerate(logged):
            found += [(n, state, named) for n in by_value.get(tuple(map(parts.get, names)), ())]
    table = pd.DataFrame(found, columns=["label", "state", "named"], dtype=object)
    return table.astype({"label": np.int64, "state": np.int64})  # `named` may pass 64 bits


def _meanings(
    name: str, asked: Iterable[dict[str, str]], logged: Iterable[dict[str, str]]
) -> dict[str, list[str]]:
    """The logged values of one column that each of the rules' values stands for.

    A bin stands for all those inside it, since another row's edge may have cut it up.
    """
    wanted, known = (sorted({p[name] for p in side if name in p}) for side in (asked, logged))
    bins = {value: ends for value in known if (ends := bin_range(name, value))}
    meanings = {}
    for value, place in zip(wanted, find_labels(wanted, known), strict=True):
        meanings[value] = [] if place == EMPTY else [known[place]]
        if ends := bin_range(name, value):
            meanings[value] = _bins_within(ends, bins, f"{name}={value}")
    return meanings


def _bins_within(ends: Range, bins: dict[str, Range], rule: str) -> list[str]:
    """Only a log that came already binned can have a bin that a rule's edge cuts."""
    for logged, (low, high) in bins.items():
        if any(low < end < high for end in ends):
            raise ValueError(
                f"the policy's {rule!r} covers only part of the log's bin {logged!r}: use the "
                "log's edges, or a log that has the numbers themselves"
            )
    return [logged for logged, (low, high) in bins.items() if ends[0] <= low < high <= ends[1]]


def _most_specific(
    claims: pd.DataFrame, table: PolicyTable, states: Sequence[Label]
) -> pd.DataFrame:
    """Of the claims on each step and state, the one that names every column that any other does."""
    claims = claims.sort_values(["step", "state", "named"], ascending=False, ignore_index=True)
    is_first = ~claims.duplicated(["step", "state"]).to_numpy()
    first = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    named = claims["named"].to_numpy()
    overruled = (named | named[first] == named[first]) & (named != named[first])
    if not (settled := is_first | overruled).all():
        clash = settled.argmin()
        one, other = (table.state_labels[n] for n in sorted(claims["label"][[first[clash], clash]]))
        raise ValueError(
            f"the policy's {one!r} and {other!r} both cover the state "
            f"{states[claims['state'][clash]]!r}: delete one, or add a row that names the columns "
            "of both, and says what to do where they meet"
        )
    return claims[is_first]
