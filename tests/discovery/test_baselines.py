import numpy as np
import pytest
import scipy.sparse as sp

import hrljax as hj
from hrljax.discovery import (
    bottleneck_options,
    bottlenecks,
    covering_options,
    eigenoptions,
    eigenvectors,
)
from hrljax.envs import HALLWAYS, ROOMS

BASELINES = [eigenoptions, covering_options, bottleneck_options]


def walk(moves, **keywords):
    """The deterministic problem with these `[S, A]` next states."""
    transition = hj.Sparse(moves[..., None], np.ones((*moves.shape, 1)))
    return hj.MDP(transition, np.zeros(moves.shape), 0, 5, **keywords)


def corridors(*lengths):
    """`[S, 2]` moves, left and right, along separate corridors."""
    ends = np.cumsum(lengths)
    cells = np.arange(ends[-1])[:, None]
    first, last = (np.repeat(end, lengths)[:, None] for end in (ends - lengths, ends - 1))
    return (cells + np.array([-1, 1])).clip(first, last)


def destinations(options, moves):
    """`[S, O]`, where each deterministic option stops."""
    action = np.asarray(options.policy)[0, 0].argmax(-1)
    stop = np.asarray(options.termination)[0, 0]
    state, option = np.indices(stop.shape)
    for _ in range(len(moves)):
        state = np.where(stop[state, option], state, moves[state, action[state, option]])
    assert stop[state, option].all()
    return state


@pytest.mark.parametrize("normalised", [True, False])
def test_eigenoptions_match_an_independent_decomposition(normalised):
    adjacency = np.abs(ROOMS.cells[:, None] - ROOMS.cells).sum(-1) == 1
    degree = adjacency.sum(1)
    laplacian = np.diag(degree) - adjacency
    laplacian = laplacian / np.sqrt(np.outer(degree, degree)) if normalised else laplacian
    expected_values, expected = np.linalg.eigh(laplacian)
    values, vectors = eigenvectors(walk(ROOMS.moves), 3, normalised=normalised)
    np.testing.assert_allclose(values, expected_values[1:4], atol=1e-12)
    expected = expected[:, 1:4] * np.sign(np.diag(expected[:, 1:4].T @ vectors))
    np.testing.assert_allclose(vectors, expected, atol=1e-10)

    options = eigenoptions(walk(ROOMS.moves), 5, normalised=normalised)
    for option in range(5):
        height, value = expected[:, option // 2] * (-1) ** option, np.zeros(104)
        for _ in range(200):
            q = height[ROOMS.moves] - height[:, None] + 0.9 * value[ROOMS.moves]
            value = q.max(1).clip(0)
        taken = (np.asarray(options.policy)[0, 0, :, option] * q).sum(1)
        np.testing.assert_allclose(taken, q.max(1), atol=1e-10)
        assert np.array_equal(np.asarray(options.termination)[0, 0, :, option], value < 1e-12)


def test_a_long_corridor_has_the_eigenvalues_of_a_path():
    values, _ = eigenvectors(walk(corridors(3000)), 2, normalised=False)
    np.testing.assert_allclose(values, 4 * np.sin(np.pi * np.array([1, 2]) / 6000) ** 2, rtol=1e-6)


def test_a_large_well_knit_graph_agrees_with_a_dense_solver():
    moves = np.random.default_rng(0).integers(1100, size=(1100, 3))
    adjacency = np.zeros((1100, 1100))
    adjacency[np.arange(1100)[:, None], moves] = 1
    expected = np.linalg.eigvalsh(sp.csgraph.laplacian(np.maximum(adjacency, adjacency.T), True))
    np.testing.assert_allclose(eigenvectors(walk(moves), 2)[0], expected[1:3], atol=1e-10)


def test_betweenness_finds_the_four_hallways_or_their_neighbours():
    mdp, _ = hj.envs.four_rooms()
    found = bottlenecks(mdp)
    distance = np.abs(ROOMS.cells[found][:, None] - np.array(HALLWAYS)).sum(-1)
    assert sorted(distance.argmin(1)) == [0, 1, 2, 3]
    assert distance.min(1).max() <= 1
    ends = destinations(bottleneck_options(mdp), ROOMS.moves)
    assert (ends[:-1] == found).all()  # the last state is the goal, which cannot be left


def test_covering_options_join_the_ends_and_then_look_elsewhere():
    moves = corridors(9)
    assert destinations(covering_options(walk(moves), 2), moves).tolist() == [[0, 8]] * 9
    ends = ROOMS.cells[destinations(covering_options(walk(ROOMS.moves), 4), ROOMS.moves)[0]]
    assert len({(row > 6, column > 6) for row, column in ends}) == 4


@pytest.mark.parametrize("baseline", BASELINES)
def test_a_disconnected_graph_with_masks_and_a_terminal_state(baseline):
    moves = corridors(6, 1, 7, 1)
    moves[13, 1] = 14
    allowed = moves != np.arange(15)[:, None]
    allowed[6] = True
    mdp = walk(moves, allowed=allowed, terminal=np.arange(15) == 14)
    options = baseline(mdp, 4)
    assert not (np.asarray(options.policy)[0, 0, :14] * ~allowed[:14, None]).any()
    ends = destinations(options, moves)
    for part in (slice(0, 6), slice(7, 14)):
        assert (ends[part] != np.arange(15)[part, None]).any()
    assert (ends[:14] != 14).all()


@pytest.mark.parametrize("baseline", BASELINES)
def test_counts_give_the_same_options_as_the_model(baseline):
    moves = corridors(7)
    mdp = walk(moves)
    state, action = np.indices(moves.shape).reshape(2, -1)
    forms = [
        hj.Counts(3 * np.eye(7, dtype=int)[moves][None], np.zeros((1, 7, 2))),
        hj.Counts(np.ones((2, 7, 2, 1), int), np.zeros((2, 7, 2)), moves[..., None]),
        hj.SparseCounts.from_rows(hj.Task.of(mdp), state, action, 0 * state, moves.ravel()),
        [mdp, mdp],
    ]
    expected = baseline(mdp, 2)
    for source in forms:
        options = baseline(source, 2)
        assert np.array_equal(options.policy, expected.policy)
        assert np.array_equal(options.termination, expected.termination)


def test_a_complete_graph_warns_until_a_threshold_thins_it():
    transition = 0.9 * np.eye(4)[corridors(4)] + 0.1 / 4
    mdp = hj.MDP(transition, np.zeros((4, 2)), 0, 3)
    with pytest.warns(UserWarning, match="every state leads to every other"):
        bottlenecks(mdp, 1)
    assert bottlenecks(mdp, 1, threshold=0.1).tolist() == [1]


@pytest.mark.parametrize("baseline", BASELINES)
def test_bad_input(baseline):
    with pytest.raises(ValueError, match="num_options is 0"):
        baseline(walk(corridors(3)), 0)
    with pytest.raises(ValueError, match="there is no graph"):
        baseline(walk(corridors(1, 1)))


def test_too_many_options_for_the_graph():
    with pytest.raises(ValueError, match="has only 2 that are not constant"):
        eigenoptions(walk(corridors(3)), 5)
    with pytest.raises(ValueError, match="the graph has 3 states"):
        bottleneck_options(walk(corridors(3)), 4)
