"""The figures of a study's report: choosing their panels, then laying those out."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hrljax import plots
from hrljax.plots.legends import MOST_INSIDE, named_lines, rows_of, share_colour_bar, share_legend
from hrljax.plots.style import NOTE, PANEL_INCHES, describe, key_columns, literal, note, shown
from hrljax.study.errors import StudyError, nearest
from hrljax.study.files import write_file
from hrljax.study.report.atlas import Atlas, is_atlas
from hrljax.study.report.atlas_figure import atlas_figure
from hrljax.study.report.compare import at_best, row_groups, tuned_keys, world_keys
from hrljax.study.report.levels import levels_of
from hrljax.study.report.statistics import (
    guaranteed,
    headline,
    higher_is_better,
    select_variable,
    settings_table,
    summarise,
    with_role,
)

FORMATS = ("png", "pdf", "svg")
MOST_CURVES = 8
_THEORY = "lower", "upper", "rate"
MOST_PANELS, MOST_COLUMNS = 12, 3
_LEAST_WIDTH, _TEXT_HEIGHT, _LEGEND_HEIGHT = 4.6, 0.6, 0.7

# What draws on some axes when called with `ax=`. A panel is that under a title, and its drawing
# returns the rows of the summary that it showed.
Draw = Callable[..., Any]
Panel = tuple[str, Draw]
Summary = Callable[..., pd.DataFrame]


def save_figures(
    results: xr.Dataset,
    folder: Path,
    formats: Sequence[str] = ("png",),
    variable: str | None = None,
    drop_failed: bool = False,
    *,
    size: tuple[float, float] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
) -> list[Path]:
    """Write `figure`, and where the study has what they show, `sweep` and `bounds`.

    Args:
        results: A study's results.
        folder: Where to write.
        formats: Any of `FORMATS`. Each figure is written in each.
        variable: What `figure` and `sweep` show; by default the headline.
        drop_failed: Leave NaN replicates out of the means.
        size: The width and height of each figure in inches. By default they follow its panels.
        log_x, log_y: Whether that axis of the curves is logarithmic. By default it is if it suits.

    Returns:
        The files written.
    """
    check_formats(formats)
    if is_atlas(results) and not variable:
        drawn = atlas_figure(Atlas.of(results), results.attrs["title"])
        if size is not None:
            drawn.set_size_inches(*size)
        return write_figure(drawn, folder / "figure", formats)
    variable = variable or headline(results)
    summary = partial(summarise, quantiles=(), cvar=(), drop_failed=drop_failed)
    table = summary(results, variable)
    if table["replicates"].any():  # a learner that does not record the variable gets no curve
        table = table[table["replicates"] > 0]
    sheets = {
        "figure": [list(_curve_panels(results, variable, table, summary, log_y))],
        "sweep": [list(_sweep_panels(table))],
        "bounds": [list(_bound_panels(results, of, summary, log_y)) for of in _bounded(results)],
    }
    written = []
    with matplotlib.rc_context(plots.STYLE):
        for name, sections in sheets.items():
            if not any(sections):
                continue
            figure = _lay_out(sections, results.attrs.get("title", ""), size, log_x, log_y)
            written += write_figure(figure, folder / name, formats)
    return written


def check_formats(formats: Sequence[str]) -> None:
    """Refuse one that is not among `FORMATS`."""
    for suffix in formats:
        if suffix not in FORMATS:
            raise StudyError(f"There is no figure format {suffix!r}. {nearest(suffix, FORMATS)}")


def write_figure(figure: Figure, stem: Path, formats: Sequence[str]) -> list[Path]:
    """Save a figure in each format, and return the files."""
    paths = [stem.with_suffix(f".{suffix}") for suffix in formats]
    for path, suffix in zip(paths, formats, strict=True):
        content = io.BytesIO()
        with matplotlib.rc_context(plots.STYLE):
            figure.savefig(content, format=suffix)
        write_file(path, content.getvalue())
    return paths


def _curve_panels(
    results: xr.Dataset, variable: str, table: pd.DataFrame, summary: Summary, log_y: bool | None
) -> Iterator[Panel]:
    """Few curves share a panel. Else a panel holds a learner's sweep, or all at their best."""
    if results.sizes["episodes"] == 1:
        yield from _one_size_panels(table)
        return
    # A power law over many decades shows only on a log axis.
    positive = table.loc[table["mean"] > 0, ["mean", "episodes"]]
    log = (positive.max() > 1000 * positive.min()).all() and not higher_is_better(results[variable])
    curves: Draw = partial(plots.learning_curves, log=bool(log) or "log" in table.attrs)
    curves = plots.regret_curves if "regret" in variable else curves
    curves = curves if log_y is None else partial(curves, log=log_y)
    curves = partial(_with_levels, curves, partial(levels_of, results, variable))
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


def _with_levels(curves: Draw, levels: Callable[..., Any], table: pd.DataFrame, ax: Axes) -> None:
    curves(table, ax=ax)
    plots.reference_lines(levels(table), ax)


def _one_size_panels(table: pd.DataFrame) -> Iterator[Panel]:
    """With no curve over episodes to draw, the key with most values takes their place."""
    for x, rows in table.groupby(_widest_keys(table), sort=False):
        others = [key for key in key_columns(rows) if key != x]
        for title, panel in _split(rows, others[1:]):
            size = f"{shown(table['episodes'].iloc[0])} episodes"
            curves = partial(plots.sweep_curves, x=str(x))
            yield f"{title}\n{size}".strip(), partial(_thinned, curves, panel, keys=others[:1])


def _widest_keys(table: pd.DataFrame) -> pd.Series:
    """For each row, the key with most values among those that it has, or else `learner`."""
    keys = [key for key in key_columns(table) if key != "learner"] or ["learner"]
    present = table[keys].notna() & (table[keys] != "")
    widest = (present * table[keys].nunique()).idxmax(axis=1)
    return widest.where(present.any(axis=1), "learner")


def _held_out(curves: Draw, table: pd.DataFrame, ax: Axes) -> pd.DataFrame:
    rows = _thinned(curves, table, ax)
    ax.set_xlabel(f"episodes (scored on {table['replicates'].max():,} held-out replicates)")
    return rows


def _thinned(
    curves: Draw, table: pd.DataFrame, ax: Axes, keys: list[str] | None = None
) -> pd.DataFrame:
    every = row_groups(table, key_columns(table) if keys is None else keys)
    kept = [every[index] for index in _evenly_spread(len(every), MOST_CURVES)]
    rows = table.iloc[np.concatenate(kept)]
    curves(rows, ax=ax)
    if len(kept) < len(every):
        note(ax, f"{len(kept)} of {len(every)} settings are shown.")
    return rows


def _sweep_panels(table: pd.DataFrame) -> Iterator[Panel]:
    """The key with most values against episodes or, with one size, against the next such key."""
    keys = key_columns(table)
    numeric = [key for key in keys if pd.api.types.is_numeric_dtype(table[key])]
    axes = sorted(numeric, key=lambda key: -table[key].nunique())
    if not axes or table[axes[0]].nunique() < 4:
        return
    x = axes[1] if len(axes) > 1 and table["episodes"].nunique() == 1 else "episodes"
    table = table.dropna(subset=[axes[0], x])
    if table[x].nunique() < 2:
        return
    finite = table.loc[np.isfinite(table["mean"]), "mean"]
    limits = (finite.min(), finite.max()) if len(finite) else None
    for title, rows in _split(table, [key for key in keys if key not in (axes[0], x)]):
        yield title, partial(_heat_map, rows, y=axes[0], x=x, limits=limits)


def _heat_map(table: pd.DataFrame, **arguments: Any) -> pd.DataFrame:
    plots.heat_map(table, **arguments)
    return table


def _bounded(results: xr.Dataset) -> list[str]:
    """The variables that theory speaks of. Those that should fall come first."""
    names = dict.fromkeys(results[name].attrs["of"] for name in with_role(results, *_THEORY))
    return sorted(names, key=lambda name: higher_is_better(results[name]))


def _bound_panels(
    results: xr.Dataset, target: str, summary: Summary, log_y: bool | None
) -> Iterator[Panel]:
    """For each setting, what theory says of a variable beside what was measured."""
    names = [name for name in with_role(results, *_THEORY) if results[name].attrs["of"] == target]
    settings = settings_table(results)
    log = not higher_is_better(results[target]) if log_y is None else log_y
    keys = [key for key in settings if key == "learner" or settings[key].nunique(dropna=False) > 1]
    known = {name: ~np.isnan(select_variable(results, name).values).all((1, 2)) for name in names}
    # An estimate that promises nothing is not theory, so alone it earns no panel.
    earned = [
        known[name] & (guaranteed(results, name).all(1) | (results[name].attrs["role"] != "lower"))
        for name in names
    ]
    for index in np.flatnonzero(np.any(earned, axis=0)).tolist():
        drawn = [name for name in names if known[name][index]]
        title = describe(settings.iloc[index], keys)
        yield title, partial(_bounds, results, index, target, drawn, summary, log)


def _bounds(
    results: xr.Dataset,
    setting: int,
    target: str,
    names: list[str],
    summary: Summary,
    log: bool,
    ax: Axes,
) -> pd.DataFrame:
    one, limits, rates = results.isel(setting=[setting]), {}, {}
    for name in names:
        label = one[name].attrs.get("long_name", name)
        if one[name].attrs["role"] == "rate":
            rates[label] = summary(one, name)
        else:
            status = " (certified)" if one[name].attrs.get("valid") else ""
            status = status if guaranteed(one, name).all() else " (not certified)"
            limits[label + status] = summary(one, name)
    measured = summary(one, target)
    plots.bound_curves(measured, limits, ax, rates=rates, log=log)
    return pd.concat([measured, *limits.values(), *rates.values()])


def _split(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    for rows in row_groups(table, keys):
        yield describe(table.iloc[rows[0]], keys), table.iloc[rows]


def _lay_out(
    sections: list[list[Panel]],
    title: str,
    size: tuple[float, float] | None,
    log_x: bool | None,
    log_y: bool | None,
) -> Figure:
    """The panels of a section show one variable: they begin a new row, and share their y axis."""
    sections = [panels for panels in sections if panels]
    most = MOST_PANELS // len(sections)
    kept = [[panels[index] for index in _evenly_spread(len(panels), most)] for panels in sections]
    longest = max(map(len, kept))
    columns = 2 if longest == 4 else min(longest, MOST_COLUMNS)
    heights = [-(-len(panels) // columns) for panels in kept]
    width = max(columns * PANEL_INCHES[0], _LEAST_WIDTH)
    height = sum(heights) * PANEL_INCHES[1] + _TEXT_HEIGHT
    figure = Figure(figsize=(width, height), layout="constrained")
    cells = figure.add_gridspec(sum(heights), columns)
    drawn = [
        [figure.add_subplot(cells[columns * sum(heights[:row]) + at]) for at in range(len(panels))]
        for row, panels in enumerate(kept)
    ]
    axes = list(chain(*drawn))
    caption = [_footer(list(map(_draw, axes, chain(*kept))), intervals=bool(axes[0].lines))]
    if not axes[0].lines:
        share_colour_bar(axes)
    else:
        for ax in axes:
            _rescale(ax, "x", log_x)
            _rescale(ax, "y", log_y)
        for section in drawn:
            _share_y(section, columns)
        width += share_legend(axes)
        below = (ax for ax in axes if ax.get_legend() and len(named_lines(ax)[0]) > MOST_INSIDE)
        height += _LEGEND_HEIGHT * rows_of(below)
    if len(axes) < (total := sum(map(len, sections))):
        caption.append(f"{len(axes)} of {total} panels are shown.")
    figure.set_size_inches(size or (width, height))
    if title:
        figure.suptitle(literal(title), wrap=True)
    text = (" " if columns == MOST_COLUMNS else "\n").join(caption + _take_notes(axes))
    figure.supxlabel(text, fontsize=8, color="0.35", wrap=True)
    return figure


def _evenly_spread(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, evenly spread, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _draw(ax: Axes, panel: Panel) -> pd.DataFrame:
    title, draw = panel
    rows = draw(ax=ax)
    ax.set_title(literal(title), wrap=True)
    return rows


def _footer(tables: list[pd.DataFrame], intervals: bool) -> str:
    """The replicates behind the means of each panel, numbered in reading order."""
    panels: dict[str, list[str]] = {}
    for number, table in enumerate(tables, 1):
        counts = (table["replicates"] - table["failed"])[table["mean"].notna()].tolist() or [0]
        span = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
        panels.setdefault(span, []).append(str(number))
    if list(panels) == ["1"]:
        return "One run."
    sources = [
        f"{span} replicate{'s' * (span != '1')}"
        + (f" (panel{'s' * (len(own) > 1)} {', '.join(own)})" if len(panels) > 1 else "")
        for span, own in panels.items()
    ]
    return f"Means{' with 95% bootstrap intervals,' * intervals} from {' and '.join(sources)}."


def _rescale(ax: Axes, axis: str, log: bool | None) -> None:
    """Give an axis the scale that was asked for, and say what a logarithmic one cannot show."""
    scale = "log" if log else "linear"
    if log is None or getattr(ax, f"get_{axis}scale")() == scale:
        return
    points = np.concatenate([np.ravel(getattr(line, f"get_{axis}data")()) for line in ax.lines])
    if log and (points <= 0).any():
        if axis == "x" or not (points > 0).any():
            return note(ax, f"The {axis} axis has values of 0 or less, so it is not logarithmic.")
        note(ax, "Means of 0 or less are off the log axis.")
    getattr(ax, f"set_{axis}scale")(scale)


def _share_y(axes: list[Axes], columns: int) -> None:
    for index, ax in enumerate(axes):
        if index and ax.get_yscale() == axes[0].get_yscale():
            ax.sharey(axes[0])
            ax.autoscale(axis="y")
        if index % columns:
            ax.set_ylabel("")


def _take_notes(axes: list[Axes]) -> list[str]:
    """Remove the panels' caveats, and return each once."""
    notes = [text for ax in axes for text in ax.texts if text.get_gid() == NOTE]
    for text in notes:
        text.remove()
    return list(dict.fromkeys(text.get_text() for text in notes))
