"""Curves against the number of episodes, from the tables of `hrljax.study.summarise`.

A table has the columns `episodes` and `mean`, and for bands `low` and `high`. The columns before
`episodes` say which curve a row belongs to.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hrljax.plots.legends import add_legend
from hrljax.plots.style import (
    COLOURS,
    DASHES,
    MARKERS,
    SEQUENTIAL,
    axes_or_new,
    describe,
    key_columns,
    literal,
    note,
    shown,
)

_MOST_TICKS, _LETTERS_ON_AXIS = 7, 36
_LOG_RATIO = 10  # a sweep that spans this much gets a log axis


def learning_curves(table: pd.DataFrame, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """One curve for each setting, with its confidence band. `log` makes the y axis logarithmic."""
    ax = axes_or_new(ax)
    for label, rows, style in _series(table, key_columns(table)):
        _curve(ax, rows, label, log, **style)
    _x_axis(ax, table["episodes"])
    return _finish(ax, table, log)


def sweep_curves(table: pd.DataFrame, x: str, ax: Axes | None = None) -> Axes:
    """The mean against a swept key or the `learner`, with a curve for each other setting and size.

    A key that is text gets points with error bars.
    """
    if x not in table:
        raise ValueError(f"the table has no column {x!r}, only {', '.join(table.columns)}")
    ax, table = axes_or_new(ax), table[table[x].notna() & (table[x] != "")]
    keys = [key for key in key_columns(table) if key != x]
    series = list(_series(table, keys + ["episodes"] * (table["episodes"].nunique() > 1)))
    if table[x].dtype.kind in "iuf":
        for label, rows, style in series:
            _curve(ax, rows, label, False, x, **style)
        least = table[x][table[x] > 0].min()
        wide = table[x].min() >= 0 and table[x].max() >= _LOG_RATIO * least
        _x_axis(ax, table[x], log=wide and table[x].min() > 0)
        if wide and table[x].min() == 0:
            ax.set_xscale("symlog", linthresh=least)
    else:
        names = pd.Index(table[x].unique())
        for index, (label, rows, style) in enumerate(series):
            places = names.get_indexer(rows[x]) + 0.6 * ((index + 0.5) / len(series) - 0.5)
            label = "" if x == "learner" and len(series) == 1 else label
            _curve(ax, rows.assign(**{x: places}), label, False, x, **style | {"linestyle": "none"})
        long = sum(len(str(name)) for name in names) > 40
        tilt: dict[str, Any] = {"rotation": 30, "ha": "right"} if long else {}
        ax.set_xticks(range(len(names)), map(literal, names), **tilt)
        ax.set(xlabel=literal(x), xlim=(-0.5, len(names) - 0.5))
    return _finish(ax, table, False)


def regret_curves(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    log: bool = True,
    slopes: tuple[float, ...] = (0.5,),
) -> Axes:
    """Cumulative regret with its bands and, on log axes, a guide line for each of `slopes`."""
    ax = axes_or_new(ax)
    for label, rows, style in _series(table, key_columns(table)):
        _curve(ax, rows, label, log, **style)
    sizes = np.unique(table["episodes"]).astype(float)
    last = table.loc[(table["episodes"] == sizes[-1]) & (table["mean"] > 0), "mean"]
    for index, slope in enumerate(slopes if log and len(last) else ()):
        guide = last.min() / 2 * (sizes / sizes[-1]) ** slope
        style = {"color": "0.45", "linestyle": DASHES[1 + index % 3], "linewidth": 1}
        half = slice((len(sizes) - 1) // 2, None)
        ax.plot(sizes[half], guide[half], label=f"slope {slope:.2g}", **style)
    _x_axis(ax, table["episodes"], log)
    return _finish(ax, table, log)


def bound_curves(
    measured: pd.DataFrame,
    bounds: Mapping[str, pd.DataFrame] | None = None,
    ax: Axes | None = None,
    *,
    rates: Mapping[str, pd.DataFrame] | None = None,
    log: bool = True,
) -> Axes:
    """One setting's measurement (solid), beside named bounds (dashed) and rates (dotted)."""
    ax = axes_or_new(ax)
    theory = [(name, table, "--") for name, table in (bounds or {}).items()]
    theory += [(f"{name} (rate)", table, ":") for name, table in (rates or {}).items()]
    for table in (measured, *(table for _, table, _ in theory)):
        if keys := key_columns(table):
            raise ValueError(f"the table has several values of {keys[0]!r}: pass one setting")
    _curve(ax, measured, "measured", log, color="black", marker="o")
    for index, (name, table, dashes) in enumerate(theory):
        if not np.isfinite(table["mean"]).any():
            name = f"{name}: {'undefined' if table['mean'].isna().all() else 'infinite'}"
        _curve(ax, table, name, log, color=COLOURS[index % 6], linestyle=dashes)
    if rates:
        note(ax, "Rates hide constants and logarithms.")
    _x_axis(ax, measured["episodes"])
    return _finish(ax, measured, log)


def _series(
    table: pd.DataFrame, keys: list[str]
) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Colour follows the first key that varies, and dashes the others."""
    if not keys:
        label = str(table["learner"].iloc[0]) if "learner" in table else ""
        yield label, table, {"color": COLOURS[0], "marker": MARKERS[0]}
        return
    families = [rows for _, rows in table.groupby(keys[0], sort=False, dropna=False)]
    colours: Any = [COLOURS[index % len(COLOURS)] for index in range(len(families))]
    if pd.api.types.is_numeric_dtype(table[keys[0]]) or len(families) > len(COLOURS):
        if pd.api.types.is_numeric_dtype(table[keys[0]]):
            families.sort(key=lambda rows: rows[keys[0]].iloc[0])
        colours = matplotlib.colormaps[SEQUENTIAL](np.linspace(0, 0.8, len(families)))
    for index, family in enumerate(families):
        for inner, (_, rows) in enumerate(family.groupby(keys, sort=False, dropna=False)):
            style = {
                "color": colours[index],
                "marker": MARKERS[(index + inner // len(DASHES)) % len(MARKERS)],
                "linestyle": DASHES[inner % len(DASHES)],
            }
            yield describe(rows.iloc[0], keys), rows, style


def _curve(
    ax: Axes, rows: pd.DataFrame, label: str, log: bool, x: str = "episodes", **style: Any
) -> None:
    rows = rows.sort_values(x)
    places, mean = rows[x].to_numpy(float), rows["mean"].to_numpy(float)
    drawn = np.isfinite(mean) & ((mean > 0) | (not log))
    marks: dict[str, Any] = {
        "markersize": 3.5,
        "markevery": max(len(places) // 10, 1) if drawn.all() else 1,
        "linewidth": 1.4,
    }
    ax.plot(places, np.where(drawn, mean, np.nan), label=literal(label), **marks, **style)
    if "low" in rows and "high" in rows:
        low, high = (rows[end].to_numpy(float) for end in ("low", "high"))
        known = drawn & np.isfinite(low) & np.isfinite(high)
        # A band needs a neighbour, so a point without one gets a bar.
        neighbours = np.convolve(known, [1, 0, 1])[1:-1] * (style.get("linestyle") != "none")
        banded, alone = known & (neighbours > 0), known & (neighbours == 0)
        ax.fill_between(places, low, high, banded, color=style["color"], alpha=0.2, linewidth=0)
        if alone.any():
            ax.vlines(places[alone], low[alone], high[alone], style["color"], linewidth=1)


def _x_axis(ax: Axes, values: pd.Series, log: bool = True) -> None:
    """A few well-spaced values are labelled themselves, as powers of ten may miss them all."""
    ax.set(xscale="log" if log else "linear", xlabel=literal(values.name))
    places = np.unique(values)
    if log and len(places) <= _MOST_TICKS and places[-1] < 10**6:
        gaps = np.diff(np.log(places))
        labels = [shown(place) for place in places]
        if (gaps * _LETTERS_ON_AXIS >= gaps.sum() * (max(map(len, labels)) + 1)).all():
            ax.set_xticks(places, labels)
            ax.set_xticks([], minor=True)


def _finish(ax: Axes, table: pd.DataFrame, log: bool) -> Axes:
    ax.set_ylabel(literal(table.attrs.get("long_name", "mean")))
    if log and any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines):
        ax.set_yscale("log")
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    add_legend(ax)
    if "failed" in table and (failed := table["failed"].max()):
        fate = "points omitted" if table["mean"].isna().any() else "left out of the means"
        note(ax, f"NaN in up to {failed:,} of the replicates: {fate}.")
    if log and (table["mean"] <= 0).any():
        note(ax, "Means of 0 or less are off the log axis.")
    return ax
