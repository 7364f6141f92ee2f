"""No public name, argument or command-line flag disappears."""

import pytest

from tests.release import surface


def test_every_promise_is_kept():
    promised = surface.promised()
    assert {"hrljax.solve(mdp, options=...)", "hrljax run --out"} <= set(promised)
    assert not surface.broken(promised, surface.surface())


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("f(a, b=..., *, c=...)", True),
        ("f(a=..., b=..., c=..., d=..., **more)", True),
        ("f(a, b=..., new=..., *, c=...)", True),
        ("g(a, b=..., *, c=...)", False),
        ("f", False),
        ("f(a, b=...)", False),
        ("f(x, b=..., *, c=...)", False),
        ("f(a, new=..., b=..., *, c=...)", False),
        ("f(a, *, b=..., c=...)", False),
        ("f(a, /, b=..., *, c=...)", False),
        ("f(a, b, *, c=...)", False),
        ("f(a, b=..., *, c=..., needed)", False),
    ],
)
def test_additions_pass_and_nothing_else_does(now, kept):
    assert (not surface.broken(["f(a, b=..., *, c=...)"], [now])) == kept
