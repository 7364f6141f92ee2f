"""Choosing and laying out the figures of a study's report."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from hrljax import plots
from hrljax.plots.style import describe, key_columns, literal, note
from hrljax.study.compare import at_best, groups, tuned_keys, world_keys
from hrljax.study.errors import StudyError, nearest
from hrljax.study.files import write_atomically
from hrljax.study.statistics import bounds, headline, pick, rises, settings_table, summarise

FORMATS = ("png", "pdf", "svg")
MOST_CURVES, MOST_PANELS = 8, 12
PANEL_INCHES = 3.4, 2.9

# A title, and what draws on the panel's axes when called with `ax=`.
Panel = tuple[str, Callable[..., Any]]


def save_figures(
    results: xr.Dataset,
    folder: Path,
    formats: Sequence[str] = ("png",),
    variable: str | None = None,
    drop_failed: bool = False,
) -> list[Path]:
    """Write `figure`, and where the study has what they show, `sweep` and `bounds`."""
    for suffix in formats:
        if suffix not in FORMATS:
            raise StudyError(f"There is no figure format {suffix!r}. {nearest(suffix, FORMATS)}")
    variable = variable or headline(results)
    summary = partial(summarise, quantiles=(), drop_failed=drop_failed)
    table = summary(results, variable)
    sheets = {
        "figure": (list(_curve_panels(results, variable, table, summary)), True),
        "sweep": (list(_sweep_panels(table)), False),
        "bounds": (list(_bound_panels(results, summary)), False),
    }
    written = []
    with matplotlib.rc_context(plots.STYLE):
        for name, (panels, share_y) in sheets.items():
            figure = _sheet(panels, results, share_y, name != "sweep") if panels else None
            for suffix in formats if figure else ():
                content = io.BytesIO()
                figure.savefig(content, format=suffix)  # type: ignore[union-attr]
                written.append(folder / f"{name}.{suffix}")
                write_atomically(written[-1], content.getbuffer())
    return written


def _sheet(panels: list[Panel], results: xr.Dataset, share_y: bool, banded: bool) -> Figure:
    drawn = [panels[index] for index in _spread(len(panels), MOST_PANELS)]
    columns = 2 if len(drawn) == 4 else min(len(drawn), 3)
    rows = math.ceil(len(drawn) / columns)
    width = max(columns * (PANEL_INCHES[0] + 0.5 * (not banded)), 5)
    figure = Figure(figsize=(width, rows * PANEL_INCHES[1] + 0.6), layout="constrained")
    for index, (title, draw) in enumerate(drawn):
        shared = figure.axes[0] if share_y and index else None
        ax = figure.add_subplot(rows, columns, index + 1, sharey=shared)
        draw(ax=ax)
        ax.set_title(literal(title), wrap=True)
        if share_y and index % columns:
            ax.set_ylabel("")
    if results.attrs.get("title"):
        figure.suptitle(literal(results.attrs["title"]), wrap=True)
    caption = f"Means of {results.sizes['replicate']:,} replicates"
    caption += ", with 95% bootstrap bands." if banded else "."
    if len(drawn) < len(panels):
        caption += f" {len(drawn)} of {len(panels)} panels are shown."
    figure.supxlabel(caption, fontsize=8, color="0.35")
    return figure


def _curve_panels(
    results: xr.Dataset, variable: str, table: pd.DataFrame, summary: Callable[..., pd.DataFrame]
) -> Iterator[Panel]:
    """Few curves share a panel. Else a panel holds a learner's sweep, or all at their best."""
    # A power law over many decades shows only on a log axis.
    positive = table.loc[table["mean"] > 0, ["mean", "episodes"]]
    log = (positive.max() > 1000 * positive.min()).all() and not rises(results[variable])
    curves: Callable[..., Any] = partial(plots.learning_curves, log=bool(log))
    curves = plots.regret_curves if "regret" in variable else curves
    tuned, worlds = tuned_keys(results), world_keys(results)
    rivals = table["learner"].nunique() > 1
    if len(key_columns(table)) <= 1 or (not tuned and results.sizes["setting"] <= MOST_CURVES):
        yield "", partial(_thinned, curves, table)
        return
    for title, rows in _split(table, ["learner"] if rivals and not worlds else worlds):
        if not (tuned and rivals and worlds):
            yield title, partial(_thinned, curves, rows)
    if tuned and rivals and results.sizes["replicate"] > 1:
        best = summary(at_best(results[[variable]], variable), variable)
        for title, rows in _split(best, worlds):
            chosen = f"each at its best {', '.join(tuned)}"
            yield f"{title}\n{chosen}".strip(), partial(_held_out, curves, rows)
    elif tuned and rivals and worlds:
        yield "", partial(_thinned, curves, table)


def _held_out(curves: Callable[..., Any], table: pd.DataFrame, ax: Any) -> None:
    _thinned(curves, table, ax)
    ax.set_xlabel(f"episodes (scored on {table['replicates'].iloc[0]:,} held-out replicates)")


def _thinned(curves: Callable[..., Any], table: pd.DataFrame, ax: Any) -> None:
    every = groups(table, key_columns(table))
    kept = [every[index] for index in _spread(len(every), MOST_CURVES)]
    curves(table.iloc[np.concatenate(kept)], ax=ax)
    if len(kept) < len(every):
        note(ax, f"{len(kept)} of {len(every)} settings")


def _sweep_panels(table: pd.DataFrame) -> Iterator[Panel]:
    """The key with most values against episodes or, with one size, against the next such key."""
    keys = key_columns(table)
    numeric = [key for key in keys if pd.api.types.is_numeric_dtype(table[key])]
    axes = sorted(numeric, key=lambda key: -table[key].nunique())
    if not axes or table[axes[0]].nunique() < 4:
        return
    x = axes[1] if len(axes) > 1 and table["episodes"].nunique() == 1 else "episodes"
    table = table.dropna(subset=[axes[0], x])
    finite = table.loc[np.isfinite(table["mean"]), "mean"]
    limits = (finite.min(), finite.max()) if len(finite) else None
    for title, rows in _split(table, [key for key in keys if key not in (axes[0], x)]):
        yield title, partial(plots.heat_map, rows, axes[0], x, limits=limits)


def _bound_panels(results: xr.Dataset, summary: Callable[..., pd.DataFrame]) -> Iterator[Panel]:
    """For each setting, what theory says beside what was measured."""
    theory = bounds(results, ("lower", "upper", "rate"))
    settings = settings_table(results)
    keys = [key for key in settings if key == "learner" or settings[key].nunique(dropna=False) > 1]
    for target in dict.fromkeys(results[name].attrs["of"] for name in theory):
        names = [name for name in theory if results[name].attrs["of"] == target]
        for index in range(len(settings)):
            one = results.isel(setting=[index])
            known = [name for name in names if not np.isnan(one[name].values).all()]
            # An estimate that promises nothing is not theory, so alone it earns no panel.
            if any(one[name].attrs["role"] != "lower" or _guaranteed(one, name) for name in known):
                yield (
                    describe(settings.iloc[index], keys),
                    partial(_bounds, one, target, known, summary),
                )


def _guaranteed(results: xr.Dataset, bound: str) -> bool:
    valid = results[bound].attrs.get("valid")
    return not valid or bool((pick(results, valid).values == 1).all())


def _bounds(
    one: xr.Dataset, target: str, names: list[str], summary: Callable[..., pd.DataFrame], ax: Any
) -> None:
    limits, rates = {}, {}
    for name in names:
        label = one[name].attrs.get("long_name", name)
        if one[name].attrs["role"] == "rate":
            rates[label] = summary(one, name)
        else:
            limits[label if _guaranteed(one, name) else f"{label} (not guaranteed)"] = summary(
                one, name
            )
    plots.bound_curves(summary(one, target), limits, ax, rates=rates, log=not rises(one[target]))


def _split(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    for rows in groups(table, keys):
        yield describe(table.iloc[rows[0]], keys), table.iloc[rows]


def _spread(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, evenly spread, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
