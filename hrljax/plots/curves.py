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
)

RATE_CAVEAT = "rates hide constants\nand logarithms"


def learning_curves(table: pd.DataFrame, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """One curve for each setting, with its confidence band. `log` makes the y axis logarithmic."""
    ax = axes_or_new(ax)
    for label, rows, style in _series(table):
        _curve(ax, rows, label, log, **style)
    return _finish(ax, table, log)


def regret_curves(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    log: bool = True,
    slopes: tuple[float, ...] = (0.5,),
) -> Axes:
    """Cumulative regret with its bands and, on log axes, a guide line for each of `slopes`."""
    ax = axes_or_new(ax)
    for label, rows, style in _series(table):
        _curve(ax, rows, label, log, **style)
    sizes = np.unique(table["episodes"]).astype(float)
    last = table.loc[(table["episodes"] == sizes[-1]) & (table["mean"] > 0), "mean"]
    for index, slope in enumerate(slopes if log and len(last) else ()):
        guide = last.min() / 2 * (sizes / sizes[-1]) ** slope
        style = {
            "color": "0.45",
            "linestyle": DASHES[1 + index % 3],
            "linewidth": 1,
        }
        ax.plot(
            sizes[len(sizes) // 2 :], guide[len(sizes) // 2 :], label=f"slope {slope:.2g}", **style
        )
    _finish(ax, table, log)
    ax.set_xscale("log" if log else "linear")
    return ax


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
    return _finish(ax, measured, log, RATE_CAVEAT if rates else None)


def _series(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Colour follows the first key that varies, and dashes the others."""
    keys = key_columns(table)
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


def _curve(ax: Axes, rows: pd.DataFrame, label: str, log: bool, **style: Any) -> None:
    rows = rows.sort_values("episodes")
    sizes, mean = rows["episodes"].to_numpy(float), rows["mean"].to_numpy(float)
    drawn = np.isfinite(mean) & ((mean > 0) | (not log))
    marks: dict[str, Any] = {
        "markersize": 3.5,
        "markevery": max(len(sizes) // 10, 1),
        "linewidth": 1.4,
    }
    ax.plot(sizes, np.where(drawn, mean, np.nan), label=literal(label), **marks, **style)
    if "low" in rows and "high" in rows:
        low, high = (rows[end].to_numpy(float) for end in ("low", "high"))
        low = np.maximum(low, mean / 100) if log else low  # a log axis has no room for 0
        banded = drawn & np.isfinite(low) & np.isfinite(high)
        ax.fill_between(sizes, low, high, banded, color=style["color"], alpha=0.2, linewidth=0)


def _finish(ax: Axes, table: pd.DataFrame, log: bool, heading: str | None = None) -> Axes:
    ax.set(xscale="log", xlabel="episodes", ylabel=literal(table.attrs.get("long_name", "mean")))
    if log and any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines):
        ax.set_yscale("log")
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    # Named outright, because matplotlib's own search skips a label that starts with `_`.
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    if lines:
        labels = [str(line.get_label()) for line in lines]
        look: dict[str, Any] = {"title": heading, "edgecolor": "none", "alignment": "left"}
        legend = ax.legend(lines, labels, ncols=1 + len(lines) // 10, **look)
        legend.set_zorder(0.9)  # over the grid and under the data, so that it hides nothing
    if "failed" in table and (failed := table["failed"].max()):
        fate = "points omitted" if table["mean"].isna().any() else "left out of the means"
        note(ax, f"NaN in up to {failed:,} of the replicates: {fate}")
    if log and (table["mean"] <= 0).any():
        note(ax, "means of 0 or less are off the log axis")
    return ax
