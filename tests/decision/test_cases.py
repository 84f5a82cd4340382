"""The default rule on small or extreme graphs, whose right labels are evident."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from tests.decision.graphs import compute_accuracy, generate_block_graph, sample_seeds


def build_path(n):
    return sp.eye_array(n, k=1)


@pytest.mark.parametrize("options", [{}, {"shards": 4}, {"shards": 3, "directed": True}])
@pytest.mark.parametrize(
    ("n", "seeds"), [(30, {0: "X", 2: "Y"}), (100, {0: "X", 10: "Y"}), (100, {0: "X", 10: "Y", 99: "Y"})]
)
def test_class_does_not_extend_past_another_class_seed(n, seeds, options):
    result = mp.propagate(build_path(n), seeds, **options)
    assert set(result.labels[list(seeds)[1] :]) == {"Y"}


def test_end_of_clique_chain_gets_nearest_seed_label():
    bridges = sp.kron(build_path(8), sp.coo_array(([1.0], ([9], [0])), shape=(10, 10)))
    chain = sp.kron(sp.eye_array(8), np.triu(np.ones((10, 10)), 1)) + bridges
    assert mp.propagate(chain, {0: "X", 15: "Y"}).labels.tolist() == ["X"] * 10 + ["Y"] * 70


def test_far_side_of_grid_gets_nearest_seed_label():
    result = mp.propagate(sp.kronsum(build_path(110), build_path(110)), {6050: "X", 6080: "Y"})
    assert set(result.labels.reshape(110, 110)[:, 30:].ravel()) == {"Y"}


@pytest.mark.parametrize("shards", [1, 5])
def test_centering_applies_per_component(shards):
    cliques = sp.kron(sp.eye_array(2), np.triu(np.ones((20, 20)), 1)) + sp.kron(
        build_path(2), sp.eye_array(20)
    )
    seeds = dict.fromkeys(range(10), "X") | {39: "Y", 40: "X", 50: "Y"}
    labels = mp.propagate(
        sp.block_diag([cliques, build_path(100), build_path(3)]), seeds, shards=shards
    ).labels
    assert labels[:40].tolist() == ["X"] * 20 + ["Y"] * 20
    assert set(labels[50:140]) - {None} == {"Y"}


@pytest.mark.parametrize("other_seeds", [{}, {29: {"X": 0.8, "Y": 0.2}}])
def test_class_ranked_last_by_all_seeds_is_never_predicted(other_seeds):
    assert set(mp.propagate(build_path(100), {0: {"X": 0.9, "Y": 0.1}} | other_seeds).labels) == {"X"}


def test_class_never_ranked_first_is_predicted_where_it_has_maximum_probability():
    result = mp.propagate(build_path(9), {0: {"X": 0.55, "Z": 0.45}, 8: {"Y": 0.55, "Z": 0.45}})
    assert result.labels[4] == "Z"


def test_label_common_to_all_seeds_reaches_all_nodes():
    sets = mp.propagate(build_path(8), {0: ["X", "Y"], 7: ["X", "Z"]}, multi_label=True).label_sets
    assert sets == [["X", "Y"]] * 4 + [["X", "Z"]] * 4


@pytest.mark.parametrize(("multi_label", "label"), [(True, 0), (False, -1)])
def test_tied_classes_abstain_unless_multi_label(multi_label, label):
    result = mp.propagate(build_path(7), {0: ["X", "Y"], 6: ["Z"]}, multi_label=multi_label, ordering="none")
    columns = result.decision.compute_columns(result.get_shard_view(0))
    assert columns["label"][1:3].tolist() == [label] * 2


def test_co_occurring_labels_are_both_predicted():
    result = mp.propagate(build_path(7), {0: ["X", "Y"], 6: ["Z"]}, multi_label=True)
    assert sorted(result.label_sets[1]) == sorted(result.label_sets[2][:2]) == ["X", "Y"]


def format_labels(result):
    """Return the labels' initials as one string, with ? for a node without a label."""
    return "".join((label or "?")[0] for label in result.labels)


def build_grid(row_count, column_count):
    return sp.kronsum(build_path(column_count), build_path(row_count))


def test_heavy_edge_behind_seed_changes_no_label():
    edges = [(a, b, 1) for a, b in pairwise("abcdef")] + [("a", "x", 1000)]
    assert format_labels(mp.propagate(edges, {"a": "cat", "f": "dog"})) == "cccdddc"


@pytest.mark.parametrize(("is_at_seed", "weight"), [(True, 1e5), (False, 1e10)])
def test_one_heavy_edge_does_not_change_accuracy(is_at_seed, weight):
    matrix, truth = generate_block_graph([5000, 5000], within_fraction=0.9, degree=5)
    seeds = dict.fromkeys(range(25), 0) | dict.fromkeys(range(5000, 5025), 1)
    endpoints = [0 if is_at_seed else 100, 200]
    heavy_edge = sp.coo_array(([weight] * 2, (endpoints, endpoints[::-1])), matrix.shape)
    plain, heavy = (
        np.sum(mp.propagate(graph, seeds).labels != truth) for graph in (matrix, matrix + heavy_edge)
    )
    assert heavy <= plain + 3 <= 50


def test_leaves_on_seed_do_not_move_boundary():
    edges = [*pairwise(range(10)), *((0, leaf) for leaf in range(10, 110))]
    assert format_labels(mp.propagate(edges, {0: "A", 9: "B"})) == "AAAAABBBBB" + "A" * 100


def test_heavy_component_does_not_affect_another():
    edges = [(a, b, 1) for a, b in pairwise(range(10))] + [(10, 11, 1e9)]
    assert format_labels(mp.propagate(edges, {0: "A", 9: "B", 10: "A"})) == "AAAAABBBBBAA"


def test_identical_components_get_identical_labels():
    matrix, truth = generate_block_graph([300, 100], within_fraction=0.5)
    seeds = {400 * copy + row: y for copy in range(40) for row, y in sample_seeds(truth, 30).items()}
    labels = mp.propagate(sp.block_diag([matrix] * 40), seeds).get_column("label").reshape(40, -1)
    assert (labels == labels[0]).all()


@pytest.mark.parametrize("size", [5, 11, 21, 101])
def test_middle_column_of_mirrored_grid_is_undecided(size):
    half = size // 2
    result = mp.propagate(build_grid(size, size), {half * size: "X", half * size + size - 1: "Y"})
    assert format_labels(result) == ("X" * half + "?" + "Y" * half) * size


@pytest.mark.parametrize("options", [{}, {"shards": 7}, {"shards": 3, "directed": True, "tol": 0.1}])
def test_long_path_gets_nearer_seed_label(options):
    path = build_path(10_000)
    result = mp.propagate(path + path.T, {0: "X", 9999: "Y"}, **options)
    assert format_labels(result) == "X" * 5000 + "Y" * 5000


def test_grid_beyond_signal_gets_nearer_seed_label():
    result = mp.propagate(build_grid(21, 1501), {10 * 1501: "X", 11 * 1501 - 1: "Y"}, shards=4)
    assert format_labels(result) == ("X" * 750 + "?" + "Y" * 750) * 21


def test_uninformative_edges_give_largest_class():
    matrix, truth = generate_block_graph([1400, 400, 200], within_fraction=0)
    assert compute_accuracy(mp.propagate(matrix, sample_seeds(truth, 200)), truth) > 0.68


def test_spiral_arms_follow_their_seeds():
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(3), 700)
    radius = np.sqrt(rng.uniform(0.02, 1, len(truth)))
    angle = 2 * np.pi * (radius + truth / 3)
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(
        0, 0.05, (2100, 2)
    )
    graph, seeds = mp.neighbor_graph(points), {row: truth[row] for row in range(0, 2100, 140)}
    default, argmax = (
        compute_accuracy(mp.propagate(graph, seeds, rule=rule), truth) for rule in (None, "argmax")
    )
    assert default > argmax - 0.02
