"""The numbers and switches that a problem takes, read and checked."""

from typing import Any

import numpy as np

from hrljax.core import checks
from hrljax.core.checks import Table


def parameter(name: str, value: Any, low: float = 0, high: float = 1) -> Table:
    """Read one number, which stays in NumPy unless it is traced."""
    table = checks.shaped(name, value) * 1.0
    ok = (table >= low) & (table <= high)
    return checks.checked(name, (), ok, table, f"is {{}}, but must lie in [{low:g}, {high:g}]")


def switch(name: str, value: Any) -> bool:
    """Read a truth value. Text such as "no" or "False" would otherwise count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r}, but must be true or false, without quotes")
    return bool(value)
