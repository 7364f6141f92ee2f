"""Figures of arrays and of result tables. Each function takes and returns matplotlib axes."""

from hrljax.plots.curves import bound_curves, learning_curves, regret_curves
from hrljax.plots.grids import grid_option, grid_policy, grid_values
from hrljax.plots.heat import heat_map
from hrljax.plots.option_sets import grid_options
from hrljax.plots.style import COLOURS, PAPER, literal

__all__ = [
    "COLOURS",
    "PAPER",
    "bound_curves",
    "grid_option",
    "grid_options",
    "grid_policy",
    "grid_values",
    "heat_map",
    "learning_curves",
    "literal",
    "regret_curves",
]
