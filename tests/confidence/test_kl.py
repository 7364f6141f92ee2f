from decimal import Decimal, localcontext

import numpy as np
import pytest

from hrljax.confidence import kl_lower, kl_upper


def exact_lower(mean, radius):
    """Bisection on ln(mean / p), with 50 digits."""
    with localcontext(prec=50):
        q, low, high = Decimal(mean), Decimal(0), Decimal(1000)
        for _ in range(75):
            u = (low + high) / 2
            divergence = q * u
            if q < 1:
                divergence += (1 - q) * ((1 - q) / (1 - q * (-u).exp())).ln()
            low, high = (u, high) if divergence < Decimal(radius) else (low, u)
        return float(q * (-high).exp())


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)
    count = np.round(10 ** rng.uniform(0, 12, 300))
    rare = np.ceil(count ** rng.random(300)) / count
    mean = np.concatenate([rare[:100], 1 - rare[100:200], rng.random(90), np.ones(10)])
    level = 10 ** rng.uniform(-4, 2, 300)
    return mean, count, level, np.array(list(map(exact_lower, mean, level / count)))


def test_it_gives_the_outer_end_to_rounding(cases):
    *arguments, exact = cases
    found = np.asarray(kl_lower(*arguments))
    np.testing.assert_allclose(found, exact, rtol=2e-12, atol=1e-300)
    assert (found <= exact).all()


def test_float32_is_good_to_four_digits(cases, float32):
    *arguments, exact = cases
    np.testing.assert_allclose(kl_lower(*arguments), exact, rtol=1e-4, atol=1e-30)


def test_the_edges():
    mean, count = np.array([0, 0.3, 0.3, 0, np.nan, 1e-40]), np.array([5.0, 0, 5, 5, 5, 5])
    level = np.array([2.0, 2, 0, 0, 2, 2])
    np.testing.assert_array_equal(kl_lower(mean, count, level), [0, 0, 0.3, 0, np.nan, 0])
    assert kl_upper(mean, count, level)[:2].tolist() == pytest.approx([1 - np.exp(-0.4), 1])
