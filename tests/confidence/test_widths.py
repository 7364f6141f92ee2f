import jax
import numpy as np
import pytest

from hrljax import confidence
from tests.offline import loops


@pytest.mark.parametrize("name", ["hoeffding", "bernstein", "best"])
def test_each_width_matches_its_formula(name):
    visits = np.array([1.0, 2, 30, 1e4, 1e12])
    found = jax.jit(getattr(confidence, name))(confidence.Evidence(visits, 0.2, 3.0, 1e-4))
    np.testing.assert_allclose(found, [loops.width(name, n, 0.2, 3, 1e-4) for n in visits])
