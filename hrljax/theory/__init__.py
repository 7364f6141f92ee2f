"""The quantities and the bounds of the two papers, for any problem."""

from hrljax.theory.coverage import (
    action_concentrability,
    decision_cells,
    decisions,
    flat_concentrability,
    option_concentrability,
)
from hrljax.theory.lower_bound import hard_instance_bound
from hrljax.theory.offline import Bound, Quantities, option_bias, quantities, suboptimality_bound

__all__ = [
    "Bound",
    "Quantities",
    "action_concentrability",
    "decision_cells",
    "decisions",
    "flat_concentrability",
    "hard_instance_bound",
    "option_bias",
    "option_concentrability",
    "quantities",
    "suboptimality_bound",
]
