"""A sweep as a heat map."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from hrljax.plots.style import SEQUENTIAL, axes_or_new, literal, shown

MOST_TICKS = 10
MOST_NUMBERS = 80  # more cells than this are too small to print in


def heat_map(
    table: pd.DataFrame,
    y: str,
    x: str = "episodes",
    ax: Axes | None = None,
    *,
    value: str = "mean",
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Colour `value` over two columns of a summary, which must leave one row for each cell.

    Cells that are NaN are grey. `limits` fixes the colour scale, so that panels can share it.
    """
    for name in (y, x, value):
        if name not in table:
            raise ValueError(f"the table has no column {name!r}, only {', '.join(table.columns)}")
    if table.duplicated([y, x]).any():
        raise ValueError(
            f"several rows share a {y} and an {x}: select one value of each other swept key"
        )
    ax = axes_or_new(ax)
    cells = table.pivot(index=y, columns=x, values=value)
    numbers = np.ma.masked_invalid(cells.to_numpy(float))
    colours = matplotlib.colormaps[SEQUENTIAL].with_extremes(bad="0.85")
    low, high = limits or (None, None)
    mesh = ax.pcolormesh(
        numbers, cmap=colours, vmin=low, vmax=high, edgecolors="face", linewidth=0.1
    )
    ax.figure.colorbar(mesh, ax=ax, label=literal(table.attrs.get("long_name", value)))
    _ticks(ax.xaxis, cells.columns, x)
    _ticks(ax.yaxis, cells.index, y)
    if numbers.size <= MOST_NUMBERS and numbers.shape[1] <= 8:
        for (row, column), number in np.ndenumerate(cells.to_numpy(float)):
            ink = "white" if np.asarray(mesh.norm(number)) < 0.55 else "black"
            text = _short(number)
            ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=7, color=ink)
    return ax


def _short(number: float) -> str:
    size = abs(number)
    if size >= 1e5 or 0 < size < 0.005:
        return f"{number:.0e}"
    return f"{number:.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def _ticks(axis: Axis, values: Any, name: str) -> None:
    places = np.arange(0, len(values), -(-len(values) // MOST_TICKS))
    labels = [literal(shown(values[place])) for place in places]
    crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 28  # type: ignore[attr-defined]
    axis.set_ticks(places + 0.5, labels, rotation=45 if crowded else 0)
    axis.set_tick_params(length=0)
    axis.set_label_text(literal(name))
