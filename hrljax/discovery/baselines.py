"""Options from the shape of the state graph, which ignore the rewards.

Each function takes a model, a family of them, or counts. The options may start everywhere. They
seldom suffice alone: add the actions with `hrljax.envs.join_options`.
"""

import warnings

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from hrljax.core import Options, Task, checks
from hrljax.discovery.graph import Source, StateGraph
from hrljax.io.extras import MissingExtraError

_LARGEST_DENSE = 1000
# Exact betweenness searches from every state. A larger graph is searched from a sample.
_MOST_SOURCES = 1000


def eigenoptions(
    source: Source,
    num_options: int = 4,
    *,
    normalised: bool = True,
    discount: float = 0.9,
    task: Task | None = None,
    threshold: float = 0,
) -> Options:
    """The eigenoptions of Machado, Bellemare and Bowling.

    Options `2i` and `2i + 1` climb and descend eigenvector i of `eigenvectors`, and stop where
    they can gain no more.

    Args:
        source: a model, a list or stack of them, `Counts` or `SparseCounts`.
        num_options: how many options to make.
        normalised: whether to use the normalised Laplacian, or `D - A`.
        discount: of the problem that each option solves.
        task: for counts, gives the allowed actions and the terminal states.
        threshold: a move must be likelier than this to be an edge of the graph.
    """
    num_options = checks.whole_number("num_options", num_options)
    if not 0 <= discount < 1:
        raise ValueError(f"discount is {discount}, but must lie in [0, 1)")
    graph = _graph(source, task, threshold)
    _, vectors = _spectrum(graph.adjacency, (num_options + 1) // 2, normalised)
    heights = np.stack([vectors, -vectors], -1).reshape(len(vectors), -1)
    return graph.climbing(heights[:, :num_options], discount)


def eigenvectors(
    source: Source,
    count: int,
    *,
    normalised: bool = True,
    task: Task | None = None,
    threshold: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The least non-zero eigenvalues of the graph's Laplacian, and their `[S, count]` vectors.

    Each vector lies within one connected part of the graph, and its first large entry is positive.
    """
    count = checks.whole_number("count", count)
    return _spectrum(_graph(source, task, threshold).adjacency, count, normalised)


def covering_options(
    source: Source, num_options: int = 4, *, task: Task | None = None, threshold: float = 0
) -> Options:
    """The covering options of Jinnai, Park, Abel and Konidaris, free to start anywhere.

    Each pair leads to the two ends of the Fiedler vector of `D - A`. An edge then joins those
    ends, so that the next pair is found elsewhere. The arguments are those of `eigenoptions`.
    """
    num_options = checks.whole_number("num_options", num_options)
    graph = _graph(source, task, threshold)
    adjacency, subgoals = graph.adjacency, []
    for _ in range((num_options + 1) // 2):
        fiedler = _spectrum(adjacency, 1, normalised=False)[1][:, 0].round(10)
        ends = [fiedler.argmax(), fiedler.argmin()]
        adjacency = adjacency + scipy.sparse.csr_array(
            ([1, 1], (ends, ends[::-1])), adjacency.shape
        )
        subgoals += ends
    return graph.heading_for(np.array(subgoals[:num_options]))


def bottleneck_options(
    source: Source, num_options: int = 4, *, task: Task | None = None, threshold: float = 0
) -> Options:
    """Options that lead to the `bottlenecks`, after Simsek and Barto. It needs NetworkX.

    The arguments are those of `eigenoptions`.
    """
    graph = _graph(source, task, threshold)
    return graph.heading_for(_peaks(graph, checks.whole_number("num_options", num_options)))


def bottlenecks(
    source: Source, count: int = 4, *, task: Task | None = None, threshold: float = 0
) -> np.ndarray:
    """The `[count]` states through which most shortest paths pass, in falling order.

    A state within two steps of a chosen one is passed over while any other is left, since the
    cells on the two sides of a door score as high as the door.
    """
    return _peaks(_graph(source, task, threshold), checks.whole_number("count", count))


def _graph(source: Source, task: Task | None, threshold: float) -> StateGraph:
    graph = StateGraph.of(source, task, threshold)
    linked = np.count_nonzero(graph.adjacency.sum(1))
    if linked > 2 and graph.adjacency.nnz == linked * (linked - 1):
        warnings.warn(
            "every state leads to every other, so the graph has no shape and these options are "
            "arbitrary: raise threshold to leave unlikely moves out",
            stacklevel=3,
        )
    return graph


def _spectrum(
    adjacency: scipy.sparse.csr_array, count: int, normalised: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Solved part by part, since a graph in pieces has one useless null vector for each."""
    _, part = csgraph.connected_components(adjacency, directed=False)
    sizes = np.bincount(part)
    if count > len(part) - len(sizes):
        raise ValueError(
            f"{count} eigenvectors are needed, but this graph has only {len(part) - len(sizes)} "
            "that are not constant: ask for fewer"
        )
    order = np.argsort(part, kind="stable")
    laplacian = csgraph.laplacian(adjacency, normed=normalised).tocsr()[order][:, order]
    found = []
    for end, size in zip(sizes.cumsum()[sizes > 1], sizes[sizes > 1], strict=True):
        block = slice(end - size, end)
        values, vectors = _least_eigenpairs(laplacian[block, block], min(count + 1, size))
        found += [(values[i], order[block], vectors[:, i]) for i in np.argsort(values)[1:]]
    found = sorted(found, key=lambda entry: entry[0])[:count]
    table = np.zeros((len(part), count))
    for column, (_, members, vector) in enumerate(found):
        first_large = np.argmax(abs(vector) > abs(vector).max() / 2)
        table[members, column] = vector * np.sign(vector[first_large])
    return np.array([value for value, *_ in found]), table


def _least_eigenpairs(laplacian: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, ...]:
    size = laplacian.shape[0]
    if size <= max(_LARGEST_DENSE, 2 * count):
        return scipy.linalg.eigh(laplacian.toarray(), subset_by_index=(0, count - 1))
    start = np.random.default_rng(0).normal(size=size)
    try:
        # Lanczos is quick on a well-knit graph, whose factors would be dense.
        return eigsh(laplacian, count, which="SA", v0=start, ncv=max(40, 3 * count), maxiter=40)
    except ArpackNoConvergence:
        # It is slow on a long thin one, whose factors are sparse.
        return eigsh(laplacian.tocsc(), count, sigma=-1 / size**2, v0=start)


def _peaks(graph: StateGraph, count: int) -> np.ndarray:
    try:
        import networkx
    except ModuleNotFoundError as error:
        raise MissingExtraError("NetworkX", "graphs") from error
    adjacency = graph.adjacency
    linked = np.flatnonzero(adjacency.sum(1))
    if count > len(linked):
        raise ValueError(f"{count} bottlenecks are needed, but the graph has {len(linked)} states")
    adjacency = adjacency[linked][:, linked]
    # Each search visits every edge in Python, so a dense graph gets fewer of them.
    sources = int(np.clip(1e7 // adjacency.nnz, 32, _MOST_SOURCES))
    scores = networkx.betweenness_centrality(
        networkx.from_scipy_sparse_array(adjacency),
        sources if sources < len(linked) else None,
        seed=0,
    )
    score = np.array([scores[state] for state in range(len(linked))]).round(12)
    chosen = np.zeros(len(linked))
    ranked = []
    for _ in range(count):
        near = adjacency @ (chosen + adjacency @ chosen) > 0
        # Scores lie in [0, 1], so this ranks near states below all others, and chosen ones last.
        ranked.append(np.argmax(score - 2 * near - 4 * chosen))
        chosen[ranked[-1]] = 1
    return linked[ranked]
