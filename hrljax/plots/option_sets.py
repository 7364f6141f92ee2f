"""A whole option set, drawn on a grid world."""

from typing import Any

from matplotlib.figure import Figure

from hrljax.core import Options
from hrljax.envs.grid import Grid
from hrljax.envs.rooms import ROOMS
from hrljax.plots.grids import grid_option, grid_values
from hrljax.plots.legends import share_colour_bar

_COLUMNS = 4
_PANEL_INCHES = 3.3, 2.8


def grid_option_set(options: Options, grid: Grid = ROOMS, *, report: Any = None) -> Figure:
    """A panel for each option, with its arrows and its chance of stopping.

    Given a `report` from `hrljax.discovery.report`, a second panel shows where it runs.
    """
    count, depth = options.num_options, 1 if report is None else 2
    columns, rows = min(count, _COLUMNS), -(-count // _COLUMNS) * depth
    size = columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]
    figure = Figure(figsize=size, layout="constrained")
    options_axes = []
    for option in range(count):
        place = option // columns * depth * columns + option % columns + 1
        ax = grid_option(options, option, grid, figure.add_subplot(rows, columns, place))
        ax.set_title(f"option {option}")
        options_axes.append(ax)
        if report is not None:
            ax = figure.add_subplot(rows, columns, place + columns)
            grid_values(report.running[:, option], grid, ax, label="steps per episode")
            lasts = f"lasts {report.durations[option]:.1f} steps"
            ax.set_title("never chosen" if option in report.never_chosen else lasts)
    if report is None:
        share_colour_bar(options_axes)
    return figure
