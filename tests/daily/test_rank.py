"""`rank` against a direct solve, its table, and its held-out seeds."""

import itertools

import networkx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import measureprop as mp
from measureprop.methods.linear.pagerank import PageRankMethod
from measureprop.problem.ranking import build_ranking_problem
from measureprop.runs.execute import execute_problem
from tests.daily.graphs import list_edges, make_communities, run_command, solve_pagerank, write_csv

MATRIX, TRUTH = make_communities()
SEEDS = list(range(0, 60, 3))


def make_path(n):
    return sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]).tocsr()


@pytest.mark.parametrize(
    ("damping", "power", "scale"), [(0.95, 1, 1), (0.5, 0, 1), (0.99, 0.5, 1e60), (0.85, 1, 1e-60)]
)
def test_scores_match_direct_solve(damping, power, scale):
    weights = {0: 3.0, 7: 1.0, 100: 0.5}
    ranking = mp.rank(MATRIX * scale, weights, damping=damping, degree_power=power, shards=3)
    assert ranking.converged and ranking.ids.tolist() == list(range(len(TRUTH)))
    np.testing.assert_allclose(
        ranking.scores, solve_pagerank(MATRIX * scale, weights, damping, power), rtol=2e-3
    )


def test_each_class_has_its_own_ranking():
    seeds = {0: {"fraud": 1, "spam": 1e-9}, 3: "fraud", 1: {"spam": 3e-9}}
    ranking = mp.rank(MATRIX, seeds, top=5)
    expected = [solve_pagerank(MATRIX, weights) for weights in ({0: 1, 3: 1}, {0: 1, 1: 3})]
    np.testing.assert_allclose(ranking.scores, np.transpose(expected), rtol=2e-3)
    table = ranking.to_pandas()
    assert table["label"].tolist() == ["fraud"] * 5 + ["spam"] * 5
    assert table["id"][5:].tolist() == [i for i in np.argsort(-expected[1]) if i > 1][:5]
    assert ranking.to_pandas(top_class="spam")["id"].tolist() == table["id"][5:].tolist()


def test_table_is_sorted_and_ranks_only_inferred_nodes():
    ranking = mp.rank([("a", "b"), ("b", "c"), ("c", "d"), ("x", "y")], ["a"])
    table = ranking.to_arrow().to_pydict()
    assert list(table) == ["id", "score", "rank", "status"]
    assert table["id"] == list("abcdxy") and table["rank"] == [None, 1, 2, 3, None, None]
    assert table["status"] == ["seed", *["inferred"] * 3, *["unreachable"] * 2] and table["score"][4:] == [
        0,
        0,
    ]
    assert ranking.top(10)["id"].to_pylist() == list("bcd")


def test_top_of_isolated_seed_is_empty(tmp_path):
    ranking = mp.rank(sp.block_diag([make_path(3), [[0]]]).tocsr(), [3], top=5)
    ranking.write(tmp_path / "top.csv")
    assert (tmp_path / "top.csv").read_text() == "id,score,rank,status\n"


def test_distant_nodes_are_ordered_until_their_scores_underflow():
    ranking = mp.rank(make_path(400), [0])
    count = np.count_nonzero(ranking.status == "inferred")
    assert count > 100 and ranking.top(400)["id"].to_pylist() == list(range(1, count + 1))
    assert set(ranking.status[count + 1 :]) == {"undecided"}


def test_depth_saves_iterations_and_keeps_the_top_accurate():
    problem = build_ranking_problem(make_path(400), [0])
    shallow = execute_problem(type(problem)(**vars(problem) | {"method": PageRankMethod(depth=50)}))
    assert shallow.n_iter < 0.7 * execute_problem(problem).n_iter
    np.testing.assert_allclose(
        shallow.get_column("score")[:50], solve_pagerank(make_path(400), {0: 1})[:50], rtol=1e-2
    )


def test_high_damping_uses_multigrid_and_matches_direct_solve():
    grid = sp.csr_array(sp.kronsum(make_path(70), make_path(70)))
    seeds = {0: "corner", 2500: "center"}
    ranking = mp.rank(grid, seeds, damping=0.999)
    system = sp.diags_array(grid.sum(axis=0)) - 0.999 * grid
    expected = spsolve(system.tocsc(), 0.001 * sp.eye_array(4900).tocsc()[:, [2500, 0]].toarray())
    np.testing.assert_allclose(ranking.scores, expected, rtol=2e-2)
    assert ranking.n_iter < 80  # The diagonal alone needs over 200.


def test_ties_are_broken_by_input_order():
    star = [("hub", f"leaf{i}") for i in range(30)]
    ranking = mp.rank(star, ["hub"], shards=4)
    assert ranking.top(7)["id"].to_pylist() == [id_ for id_ in ranking.ids if id_ != "hub"][:7]


@pytest.mark.parametrize(
    "convert",
    [
        list, set, tuple, np.array, pd.Series, pd.Index, iter,
        lambda ids: pd.Series(ids, index=[5, 9]),
        lambda ids: pd.Series(2.0, index=ids),
        lambda ids: pd.DataFrame({"id": ids}),
        lambda ids: pd.DataFrame({"id": ids, "weight": 2}),
        lambda ids: dict.fromkeys(ids, "bad"),
        lambda ids: [(id_, 2.5) for id_ in ids],
        lambda ids: [(id_, "bad") for id_ in ids],
    ],
)  # fmt: skip
@pytest.mark.parametrize("ids", [[1, 2, 3, 4], list("abcd")])
def test_seed_forms_agree(convert, ids):
    ranking = mp.rank(list(itertools.pairwise(ids)), convert([ids[0], ids[3]]), validate=False)
    assert ranking.status.tolist() == ["seed", "inferred", "inferred", "seed"]
    np.testing.assert_allclose(ranking.scores, solve_pagerank(make_path(4), {0: 1, 3: 1}), rtol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, np.int8, pd.Series, lambda mask: pd.Series(1 * mask)])
def test_mask_selects_seeds(convert):
    ranking = mp.rank(MATRIX, convert(np.isin(np.arange(len(TRUTH)), [5, 9])), validate=False)
    assert np.flatnonzero(ranking.status == "seed").tolist() == [5, 9]


def test_tuples_can_be_ids():
    ranking = mp.rank(networkx.grid_2d_graph(1, 4), [(0, 3)])
    assert ranking.to_pandas(top=2)["id"].tolist() == [(0, 2), (0, 1)]


def test_recall_matches_direct_cross_validation():
    ranking, ranks = mp.rank(MATRIX, SEEDS, damping=0.9, degree_power=1, top=40), []
    ordered = sorted(SEEDS, key=str)
    for fold in (ordered[index::4] for index in range(4)):
        scores = solve_pagerank(MATRIX, {seed: 1 for seed in SEEDS if seed not in fold}, 0.9)
        ranks += [1 + np.count_nonzero(np.delete(scores, SEEDS) > scores[seed]) for seed in fold]
    assert ranking.recall == pytest.approx(
        {k: np.mean(np.array(ranks) <= k) for k in (10, 40, 100)}, abs=0.051
    )


def test_parameters_change_only_with_evidence():
    for random_state in range(3):
        seeds = np.random.default_rng(random_state).choice(len(TRUTH), 48, replace=False)
        assert mp.rank(MATRIX, seeds).summary["parameters"] == {
            "damping": 0.95,
            "degree_power": 1,
            "tol": 1e-5,
        }
    hubs = np.argsort(-MATRIX.sum(axis=0))[:20]
    assert mp.rank(MATRIX, hubs).summary["parameters"]["degree_power"] < 1
    assert mp.rank(MATRIX, hubs, degree_power=1).summary["parameters"]["degree_power"] == 1


def test_held_out_seeds_can_lower_the_damping():
    # Half of the seeds are dense in one community, and the others are adjacent pairs in a large one.
    large = make_communities(900, 1)[0].tolil()
    pairs = np.arange(0, 900, 15)
    large[pairs, pairs + 1] = large[pairs + 1, pairs] = 6
    matrix = sp.block_diag([large, make_communities(300, 1)[0]]).tocsr()
    ranking = mp.rank(matrix, [*pairs, *pairs + 1, *range(900, 960, 1)])
    assert ranking.summary["parameters"]["damping"] < 0.95


def test_cluster_memory_budget_and_resume_give_the_same_scores(tmp_path, client):
    store = mp.build(list_edges(MATRIX), tmp_path / "graph.zarr", shards=4)
    seeds = [f"n{seed}" for seed in SEEDS]
    expected = mp.rank(store, seeds)
    on_cluster = mp.rank(store, seeds, client=client)
    with pytest.warns(mp.ConvergenceWarning, match="rank stopped after 3"):
        mp.rank(store, seeds, max_iter=3, validate=False, run_dir=tmp_path / "run")
    resumed = mp.resume(tmp_path / "run", max_iter=500)
    assert on_cluster.recall == expected.recall
    for ranking in (on_cluster, resumed, mp.open_result(tmp_path / "run"), mp.Job(tmp_path / "run").result()):
        assert ranking.to_arrow().equals(expected.to_arrow())


def test_explain_gives_the_rank_and_each_neighbors_share():
    ranking = mp.rank(MATRIX, SEEDS, degree_power=1, shards=3)
    node = ranking.top(7)["id"][6].as_py()
    explanation = mp.explain(ranking, node)
    inflow = MATRIX.toarray()[node] * solve_pagerank(MATRIX, dict.fromkeys(SEEDS, 1))
    assert explanation.rank == 7 and "rank 7" in repr(explanation)
    assert explanation.neighbors[0]["id"] == inflow.argmax()
    assert explanation.neighbors[0]["share"] == pytest.approx(inflow.max() / inflow.sum(), rel=1e-2)
    assert mp.explain(ranking, SEEDS[0]).rank is None


def test_command_ranks_one_node_type(tmp_path):
    edges = write_csv(
        tmp_path / "logins.csv", "account_id,device_id", [(1, 1), (2, 1), (2, 2), (3, 2), (4, 3)]
    )
    seeds = write_csv(tmp_path / "bad.csv", "account_id", [[1]])
    arguments = "--node-types", "header", "--output-node-type", "account", "--run-dir", tmp_path / "run"
    rows = [
        line.split(",")
        for line in run_command("rank", edges, "--seeds", seeds, "--top", 5, *arguments).stdout.split()
    ]
    assert [[row[0], *row[2:]] for row in rows] == [
        ["id", "rank", "status", "node_type"],
        ["2", "1", "inferred", "account"],
        ["3", "2", "inferred", "account"],
    ]
    assert "rank 2" in run_command("explain", tmp_path / "run", 3).stdout
    for command in ("evaluate", "suggest", "report"):
        assert (
            "is a ranking"
            in run_command(command, tmp_path / "run", "-o", tmp_path / "x.csv", exit_code=2).output
        )


@pytest.mark.parametrize(
    ("seeds", "options", "message"),
    [
        ([0], {"damping": 1}, "damping must be"),
        ([0], {"degree_power": -1}, "degree_power must be"),
        ([0], {"top": 0}, "top must be"),
        ([0], {"mu": 1}, "rank does not use mu"),
        ([0], {"directed": True}, "undirected"),
        ([], {}, "no seeds"),
        (["x"], {}, "No seed is a node"),
        ({0: -1}, {}, "non-negative"),
        ({0: 1e308, 1: 1e308}, {}, "too extreme"),
        (TRUTH, {}, "a value per node"),
        ([True, False, True], {}, "3 labels for 240 nodes"),
        (pd.Series([7.0, 9.0]), {}, "may hold ids or weights"),
        (0, {}, "Cannot read seeds"),
    ],
)
def test_invalid_input_is_refused(seeds, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.rank(MATRIX, seeds, **options)


def test_labeling_one_class_points_to_rank():
    for method in ("measure", "poisson", "auto"):
        with pytest.raises(mp.InputError, match=r"measureprop\.rank"):
            mp.propagate(MATRIX, dict.fromkeys(SEEDS, "bad"), method)
    assert mp.propagate(MATRIX, {0: 2.5}, "harmonic", real_valued=True).values == pytest.approx(2.5)
    assert mp.LabelSpreading().fit([[0], [1], [2]], [7, -1, -1]).transduction_.tolist() == [7, 7, 7]
