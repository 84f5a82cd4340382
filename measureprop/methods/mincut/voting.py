"""The randomized minimum cut (Blum, Lafferty, Rwebangira and Reddy, 2004).

Connect one class's seeds to a source and all others to a sink, and find a minimum cut. One cut is
often unbalanced and gives no confidence. So perturb the weights, cut many times, discard the
unbalanced cuts and vote.
"""

import itertools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.errors import InputError
from measureprop.core.progress import track_phase
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.core.validation import check_count, check_number
from measureprop.methods.mincut.flow import find_minimum_cuts, import_flow_solver

logger = logging.getLogger(__name__)

MAX_EDGES = 5 * 10**7
MAX_VOTES = 5 * 10**8  # Nodes times classes.

# In a graph with cycles, only large noise moves the cut away from the seeds' own edges.
_TREE_NOISE, _GRAPH_NOISE = 0.5, 4.0
_TOTAL_CAPACITY = 2.0**60  # All arcs together, so that no sum of flows can overflow.
_CLASSES_PER_TASK = 16  # They reuse one draw of the weights and one contraction.
_MIN_THREADED_EDGES = 10_000  # On smaller graphs, threads only contend.
# OR-Tools holds the GIL. Processes offset their startup once the cuts' graphs total this many cycles.
_MIN_MULTIPROCESS_CYCLES = 2 * 10**7


CutTask = tuple[np.ndarray, int]  # Some classes, and a draw.


@dataclass(frozen=True)
class CutOptions:
    """The validated options of the vote. `RandomizedMincut` describes them."""

    n_cuts: int = 100
    noise: float | None = None
    min_balance: float = 0.05
    random_state: int = 0

    def __post_init__(self) -> None:
        check_count("n_cuts", self.n_cuts, maximum=10**5)
        if self.noise is not None:
            check_number("noise", self.noise, maximum=10)
        check_number("min_balance", self.min_balance, maximum=0.5)
        check_count("random_state", self.random_state, 0, 2**63 - 1)


@dataclass(frozen=True)
class Votes:
    """The outcome of the vote.

    Attributes
    ----------
    shares : (n, m) float64
        The fraction of the balanced cuts that assign a node to each class. Unassigned votes are
        spread evenly over those seeded in the node's component. Rows sum to 1.
    reached : (n,) bool
        Whether a path joins the node to a seed. The other rows are uniform.
    n_kept : (m,) int
        The number of cuts that voted on each class, in the largest component with it and another class.
    noise : float
        The option's value, or the default for this graph.
    """

    fractions: np.ndarray
    reached: np.ndarray
    n_balanced: np.ndarray
    noise: float


@dataclass(frozen=True)
class _Network:
    """The components that hold seeds of several classes. Edges are listed once, and none joins two seeds."""

    endpoints: np.ndarray  # (n_edges, 2) uint32
    weights: np.ndarray  # (n_edges,) float64, at most 1 in each component
    labels: np.ndarray  # (n,) a seed's class, or -1
    components: np.ndarray  # (n,) numbered from 0
    seeded: np.ndarray  # (n_components, m) bool


def check_size(n_nodes: int, n_edges: int, n_classes: int) -> None:
    """Reject a graph that is too large to cut in memory."""
    if n_edges > MAX_EDGES or n_nodes * n_classes > MAX_VOTES:
        raise InputError(
            f"Minimum cuts run in memory, on up to {MAX_EDGES:,} edges and {MAX_VOTES:,} nodes times "
            f"classes; here there are {n_edges:,} and {n_nodes * n_classes:,}. Use measure propagation."
        )


def vote_minimum_cuts(
    matrix: Any, labels: np.ndarray, n_classes: int, options: CutOptions, client: Any = None
) -> Votes:
    """Label a graph by a vote of minimum cuts, each class against the rest.

    `matrix` holds validated weights, in which direction is ignored. `labels` holds each seed's class,
    and -1 elsewhere. The cuts run on the dask `client`, if one is given; the result is the same.
    """
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    import_flow_solver()  # Fail early, and also on a graph that contraction alone would solve.
    check_size(len(labels), matrix.nnz // 2, n_classes)
    matrix = sparse.csr_array(matrix, dtype=np.float64)
    matrix = sparse.csr_array(matrix / 2 + matrix.T / 2)
    matrix.eliminate_zeros()
    n_components, components = connected_components(matrix, directed=False)
    seeds = np.flatnonzero(labels >= 0)
    seeded = np.zeros((n_components, n_classes), bool)
    seeded[components[seeds], labels[seeds]] = True
    n_seeded = seeded.sum(axis=1)

    fractions, n_balanced = np.zeros((len(labels), n_classes)), np.zeros(n_classes, int)
    if (n_seeded > 1).any():
        nodes = reverse_cuthill_mckee(matrix, symmetric_mode=True)  # The flow then stays in the cache.
        nodes = nodes[n_seeded[components[nodes]] > 1]
        multiclass_components, renumbered = np.unique(components[nodes], return_inverse=True)
        network = _build_network(
            matrix[nodes][:, nodes], labels[nodes], renumbered, seeded[multiclass_components]
        )
        if options.noise is None:
            has_cycles = len(network.weights) > len(nodes) - len(multiclass_components)
            options = replace(options, noise=_GRAPH_NOISE if has_cycles else _TREE_NOISE)
        fractions[nodes], n_balanced = _count_votes(network, options, client)
    eligible = (seeded | (n_seeded == 0)[:, None])[components]
    unassigned = np.maximum(1 - fractions.sum(axis=1), 0) / eligible.sum(axis=1)
    fractions += unassigned[:, None] * eligible
    return Votes(
        fractions / fractions.sum(axis=1, keepdims=True),
        n_seeded[components] > 0,
        n_balanced,
        options.noise or 0.0,
    )


def _build_network(matrix: Any, labels: np.ndarray, components: np.ndarray, seeded: np.ndarray) -> _Network:
    edges = sparse.triu(matrix, 1, format="coo")
    is_free = (labels[edges.row] < 0) | (labels[edges.col] < 0)
    endpoints, weights = (
        np.column_stack([edges.row[is_free], edges.col[is_free]]).astype(np.uint32),
        edges.data[is_free],
    )
    max_weights = np.zeros(len(seeded))
    np.maximum.at(max_weights, components[endpoints[:, 0]], weights)
    return _Network(endpoints, weights / max_weights[components[endpoints[:, 0]]], labels, components, seeded)


def _count_votes(network: _Network, options: CutOptions, client: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `Votes.fractions`, without the unassigned votes, and `Votes.n_balanced`."""
    seeded, components = network.seeded, network.components
    sizes = np.bincount(components)
    seeded_classes = np.flatnonzero(seeded.any(axis=0))
    cut_classes = (
        seeded_classes[:1] if len(seeded_classes) == 2 else seeded_classes
    )  # With two, one cut serves both.
    n_cuts = options.n_cuts if options.noise else 1
    group_size = _CLASSES_PER_TASK if n_cuts > 1 else 1
    groups = [cut_classes[start : start + group_size] for start in range(0, len(cut_classes), group_size)]
    results = iter(_run_tasks(network, options, list(itertools.product(groups, range(n_cuts))), client))

    fractions, n_balanced = np.zeros((len(components), seeded.shape[1])), np.zeros(seeded.shape[1], int)
    min_source_fraction = options.min_balance * 2 / seeded.sum(axis=1)  # Scaled down by the class count.
    with track_phase("cuts", len(cut_classes) * n_cuts, "cuts") as progress:
        for classes in groups:
            all_votes, unbalanced_votes = np.zeros((2, len(classes), len(components)), np.int32)
            counts = np.zeros((len(classes), len(sizes)), int)
            for sides in itertools.islice(results, n_cuts):
                source_fraction = np.array([np.bincount(components, row) for row in sides]) / (2 * sizes)
                balanced = (source_fraction >= min_source_fraction) & (
                    1 - source_fraction >= options.min_balance
                )
                all_votes += sides
                if not balanced.all():
                    unbalanced_votes += sides * ~balanced.take(components, axis=1)
                counts += balanced
                progress.add_progress(len(classes))
            # Where no cut is balanced, the class may be that small, so all cuts count.
            totals = all_votes - unbalanced_votes * (counts > 0)[:, components]
            counts[counts == 0] = n_cuts
            fractions[:, classes] = (totals / (2 * counts[:, components])).T
            n_balanced[classes] = counts[
                np.arange(len(classes)), np.argmax(sizes * seeded[:, classes].T, axis=1)
            ]
    if len(seeded_classes) == 2:
        fractions[:, seeded_classes[1]], n_balanced[seeded_classes[1]] = (
            1 - fractions[:, seeded_classes[0]],
            n_balanced[seeded_classes[0]],
        )
    logger.info("Of %d cuts for each class, %s voted.", n_cuts, n_balanced.tolist())
    return fractions, n_balanced


def _run_tasks(
    network: _Network, options: CutOptions, tasks: list[CutTask], client: Any
) -> Iterable[np.ndarray]:
    """Yield the cuts of each task, in order."""
    if client is not None:
        return _run_on_dask(network, options, tasks, client)
    n_edges, batch_size = len(network.weights), 4 * get_thread_count()
    if get_thread_count() == 1 or len(tasks) == 1 or n_edges < _MIN_THREADED_EDGES:
        return (_compute_cuts(network, options, *task) for task in tasks)
    if (n_edges - len(network.labels)) * sum(len(classes) for classes, _ in tasks) < _MIN_MULTIPROCESS_CYCLES:
        batches = (tasks[start : start + batch_size] for start in range(0, len(tasks), batch_size))
        return (
            sides
            for batch in batches
            for sides in map_on_threads(lambda t: _compute_cuts(network, options, *t), batch)
        )
    from joblib import Parallel, delayed

    pool = Parallel(min(get_thread_count(), len(tasks)), return_as="generator")
    return pool(delayed(_compute_cuts)(network, options, *task) for task in tasks)


def _run_on_dask(
    network: _Network, options: CutOptions, tasks: list[CutTask], client: Any
) -> Iterable[np.ndarray]:
    import dask

    # A task, unlike scattered data, is sent again if the worker that holds it is lost.
    network_future = client.compute(dask.delayed(network, traverse=False))
    futures = [client.submit(_compute_cuts, network_future, options, *task, pure=False) for task in tasks][
        ::-1
    ]
    while futures:
        yield futures.pop().result()


def _compute_cuts(network: _Network, options: CutOptions, classes: np.ndarray, draw: int) -> np.ndarray:
    """Run `find_minimum_cuts` for each of `classes` against the rest, for one draw of the weights."""
    # Draws come in pairs of opposite noise, which lowers the variance and preserves ties.
    normal = np.random.default_rng([options.random_state, draw // 2]).standard_normal(len(network.weights))
    weights = network.weights * np.exp((-1) ** draw * (options.noise or 0) * normal)
    # A power of two, so that integer weights stay integers and equal cuts stay equal.
    unit = 2.0 ** np.floor(np.log2(_TOTAL_CAPACITY / max(2 * weights.sum(), 1e-200)))
    capacities = np.ceil(weights * unit).astype(np.int64)

    terminals = np.full(network.seeded.shape[1], len(classes))
    terminals[classes] = np.arange(len(classes))
    is_free = network.labels < 0
    nodes = np.where(is_free, len(classes) + np.cumsum(is_free), terminals[network.labels])
    return find_minimum_cuts(network.endpoints, capacities, nodes.astype(np.uint32), len(classes))
