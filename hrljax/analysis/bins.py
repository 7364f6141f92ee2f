"""Quantile bins for a numeric column of the state.

They are part of the policy. So their edges come from the fitted episodes alone, and stand in its
labels, as in `age (binned)=30 to under 45, ward=3`. They are read from there for another log.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from hrljax.analysis import signs
from hrljax.analysis.diagnostics import Effect, Finding
from hrljax.core import checks
from hrljax.io import Log, PolicyTable
from hrljax.io.labels import EMPTY
from hrljax.io.logs.cells import Coded
from hrljax.io.logs.parts import joined_labels

# For each column, the rising values at which a new bin begins.
Edges = dict[str, np.ndarray]
Range = tuple[float, float]
_NUMBER = r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"
_MARK = " (binned)"
_RANGE = rf"under {_NUMBER}|{_NUMBER} to under {_NUMBER}|{_NUMBER} or more|any number"
_BIN = re.compile(
    rf'(?:^|,) *("(?:[^"\\]|\\.)* \(binned\)"|[^,="]+ \(binned\)) *= *(?:{_RANGE}) *(?=,|$)'
)
# An edge is rounded for as long as that moves no more than this share of a bin's rows.
_MOVED_BY_ROUNDING = 0.02


def quantile_edges(log: Log, bins: Mapping[str, int], among: np.ndarray) -> Edges:
    """The edges that share out the rows of some episodes evenly. Tied values give fewer bins."""
    if not isinstance(bins, Mapping):
        raise ValueError(f'bins is {bins!r}, but must name its columns, as in {{"age": 4}}')
    edges, states = {}, log.state[log.by_row(among)]
    for name, count in bins.items():
        count = checks.whole_number(f"the number of bins of {name!r}", count, least=2)
        values = np.sort(_numbers(log, name)[states])
        count = min(count, len(values))
        exact = np.unique(values[np.arange(1, count) * len(values) // count])
        # Where most values are the least one, the rest still get a bin of their own.
        above = np.searchsorted(values, values[0], "right")
        exact = np.unique(np.where(exact > values[0], exact, values[min(above, len(values) - 1)]))
        exact = exact[exact > values[0]]
        for digits in range(2, 18):
            edges[name] = np.array([float(f"{edge:.{digits}g}") for edge in exact])
            moved = np.searchsorted(values, edges[name]) - np.searchsorted(values, exact)
            if (abs(moved) <= _MOVED_BY_ROUNDING * len(values) / count).all():
                break
        edges[name] = np.unique(edges[name])
    return edges


def edges_of(policy: PolicyTable) -> Edges:
    """The edges that a policy's labels name."""
    edges: dict[str, set[float]] = {}
    for label in policy.state_labels:
        for name, *numbers in _BIN.findall(label) if isinstance(label, str) else ():
            name = json.loads(name) if name.startswith('"') else name
            edges.setdefault(name.removesuffix(_MARK), set()).update(
                map(float, filter(None, numbers))
            )
    return {name: np.array(sorted(found)) for name, found in edges.items()}


def bin_range(name: str, value: str) -> Range | None:
    """Where the bin in one part of a label begins and ends, or None if the part is no bin."""
    if not (found := _BIN.fullmatch(f"{name}={value}")):
        return None
    _, under, low, high, least = found.groups()
    return float(low or least or "-inf"), float(under or high or "inf")


def binned_like(log: Log, policy: PolicyTable) -> tuple[Log, list[Finding]]:
    """`binned` with a policy's edges, unless the log's labels are binned already."""
    if not isinstance(log, Log) or _BIN.search(str(log.state_labels[0])):
        return log, []
    edges = edges_of(policy)
    return binned(log, edges) if edges else (log, [])


def binned(log: Log, edges: Edges) -> tuple[Log, list[Finding]]:
    """The log, with the states that fall in the same bins made one, and what that assumes."""
    columns = {}
    for name, column in _columns(log).items():
        columns[str(name) + _MARK * (name in edges)] = Coded(*pd.factorize(column, sort=True))
    for name, own in edges.items():
        shown = [repr(edge + 0).removesuffix(".0") for edge in own.tolist()]
        texts = [f"{low} to under {high}" for low, high in pairwise(shown)]
        texts = [f"under {shown[0]}", *texts, f"{shown[-1]} or more"] if shown else ["any number"]
        columns[name + _MARK] = Coded(
            np.searchsorted(own, _numbers(log, name), "right"), pd.Index(texts)
        )
    merged = pd.DataFrame({name: codes for name, (codes, _) in columns.items()})
    number = merged.groupby(list(columns)).ngroup().to_numpy()
    _, examples = np.unique(number, return_index=True)
    labels = joined_labels({n: Coded(codes[examples], v) for n, (codes, v) in columns.items()})
    number = np.append(number, EMPTY).astype(np.int32)
    renumbered = {"state": number[log.state], "next_state": number[log.next_state]}
    grouped = replace(log, state_labels=tuple(labels), state_columns=None, **renumbered)
    findings = [Finding("binned", Effect.ASSUMPTION, {"columns": ", ".join(map(repr, edges))})]
    for name in edges:
        if signs.sways_the_choice(grouped, _numbers(log, name)[log.state]):
            findings.append(Finding("coarse_bins", Effect.WARNING, {"column": name}))
    return grouped, findings


def _columns(log: Log) -> pd.DataFrame:
    if log.state_columns is not None:
        return log.state_columns
    return pd.DataFrame({log.origin.headings["state"]: log.state_labels})


def _numbers(log: Log, name: str) -> np.ndarray:
    """Each state's value in a column."""
    columns = _columns(log)
    if name not in columns:
        raise ValueError(
            f"{name!r} has bins, but the state's columns are {', '.join(map(repr, columns))}: name "
            f'every one, as in `columns={{"state": ["{name}", "NAME"]}}`'
        )
    values = pd.to_numeric(columns[name], errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        found = columns[name].iloc[np.isfinite(values).argmin()]
        raise ValueError(f"{log.origin.name}, column {name!r}: {found!r} is not a number to bin")
    return values
