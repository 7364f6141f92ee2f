import numpy as np

import hrljax as hj


def test_each_option_is_drawn_above_where_it_runs():
    mdp, options = hj.envs.four_rooms()
    options = hj.envs.join_options(options, hj.envs.repeat_options(mdp, 2, [0, 1]))
    started = np.ones((104, 5)) * [1, 1, 0, 1, 1]
    report = hj.discovery.OptionReport(1, 1, 1, 1, started, started * np.arange(1, 6))
    figure = hj.plots.grid_option_set(options, report=report)
    cells = {ax.get_title(): ax.get_subplotspec() for ax in figure.axes if ax.get_title()}
    places = {title: (cell.rowspan[0], cell.colspan[0]) for title, cell in cells.items()}
    assert len(places) == 10
    assert (places["option 2"], places["never chosen"]) == ((0, 2), (1, 2))
    assert (places["option 4"], places["lasts 5.0 steps"]) == ((2, 0), (3, 0))
