import jax
import numpy as np
import pytest

import hrljax as hj
from hrljax.envs import ROOMS, join_options, repeat_options, sequence_options, subgoal_options
from hrljax.envs.grid import shortest_path_actions


@pytest.fixture(scope="module")
def corridor():
    """Six cells. Actions go left and right, never off an end, and each step pays its cell."""
    cells = np.arange(6)
    moves = np.stack([cells - 1, cells + 1], 1)
    transition = hj.Sparse(moves.clip(0, 5)[..., None], np.ones((6, 2, 1)))
    return hj.MDP(transition, np.stack([cells, cells], 1), 0, 8, allowed=(moves >= 0) & (moves < 6))


def test_joined_options_each_keep_their_behaviour(corridor):
    options = join_options(
        repeat_options(corridor, 3),
        sequence_options(corridor, [[1, 1, 0, 1], [0]]),
        subgoal_options(corridor, [4]),
        hj.envs.primitive_options(corridor),
    )
    model = hj.option_model(corridor, options)

    def run(state, option):
        ((duration, end),) = np.argwhere(np.asarray(model.stop)[0, state, option])
        return duration + 1, end, np.asarray(model.utility)[0, state, option]

    assert run(1, 1) == (3, 4, 1 + 2 + 3)
    assert run(2, 0) == (2, 0, 2 + 1)  # the wall stops it
    assert run(0, 2) == (4, 2, 0 + 1 + 2 + 1)
    assert run(4, 2) == (1, 5, 4)
    assert run(3, 3) == (1, 2, 3)
    assert run(0, 4) == (4, 4, 0 + 1 + 2 + 3)
    assert run(5, 4) == (1, 4, 5)
    assert run(2, 6) == (1, 3, 2)
    assert np.asarray(options.initiation)[0, 0].tolist() == [0, 1, 1, 0, 1, 0, 1]


def test_noise_keeps_to_allowed_actions(corridor):
    policy = np.asarray(subgoal_options(corridor, [4], option_noise=0.5).policy)[0, 0, :, 0]
    assert policy[[0, 2, 5]].tolist() == [[0, 1], [0.25, 0.75], [1, 0]]


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_the_model_and_the_subgoals_may_be_traced(corridor, transform):
    def rightward(mdp, subgoal):
        return subgoal_options(mdp, subgoal).policy[0, 0, 2, 0, 1]

    subgoals = np.array([[0], [4]])
    assert transform(jax.vmap(rightward, (None, 0)))(corridor, subgoals).tolist() == [0, 1]
    assert transform(lambda mdp: rightward(mdp, [4]))(corridor) == 1


def test_a_subgoal_option_takes_shortest_paths():
    mdp, _ = hj.envs.four_rooms(slip=0, goal=(1, 7))
    target = ROOMS.mark((1, 7))
    policy = subgoal_options(mdp, target[None]).policy[0, 0, :, 0]
    expected = shortest_path_actions(ROOMS.moves, target)
    assert np.array_equal(np.argmax(policy, 1), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda mdp: repeat_options(mdp, 2, [2]), "is 2, but actions are"),
        (lambda mdp: sequence_options(mdp, []), "sequences is empty"),
        (lambda mdp: subgoal_options(mdp, [-1]), "is -1, but states are"),
        (lambda mdp: subgoal_options(mdp, np.zeros((1, 6), bool)), "marks no state"),
        (lambda mdp: join_options(repeat_options(mdp, 2), hj.envs.river()[1]), "different numbers"),
    ],
)
def test_bad_arguments(corridor, build, message):
    with pytest.raises(ValueError, match=message):
        build(corridor)
