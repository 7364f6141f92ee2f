"""Figures of arrays and of result tables. Each function takes and returns matplotlib axes."""

from hrljax.plots.curves import bound_curves, learning_curves, regret_curves, sweep_curves
from hrljax.plots.grids import grid_option, grid_policy, grid_values
from hrljax.plots.heat import heat_map
from hrljax.plots.option_sets import grid_option_set
from hrljax.plots.style import STYLE

__all__ = [
    "STYLE",
    "bound_curves",
    "grid_option",
    "grid_option_set",
    "grid_policy",
    "grid_values",
    "heat_map",
    "learning_curves",
    "regret_curves",
    "sweep_curves",
]
