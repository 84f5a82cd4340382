"""Rankings with node features, against dense equations."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.metrics import average_precision_score

import measureprop as mp
from tests.daily.graphs import list_edges, make_communities, run_command, solve_pagerank, write_csv

MATRIX, TRUTH = make_communities()
RNG = np.random.default_rng(0)
IS_CASE = np.arange(len(TRUTH)) % 7 == 0  # Independent of the communities.
FEATURES = RNG.normal(size=(len(TRUTH), 4)) + 3 * IS_CASE[:, None]
SEEDS = np.flatnonzero(IS_CASE)[:20].tolist()


def test_scores_match_their_definition():
    ranking = mp.rank(MATRIX, SEEDS, node_features=FEATURES, feature_weight=1.5, validate=False, shards=3)
    rows = np.empty_like(FEATURES)
    for k in range(3):
        rows[ranking.graph.read_input_rows(k)] = ranking.problem.features.read_rows(k)
    products, degree = rows @ rows[SEEDS].mean(axis=0), MATRIX.sum(axis=0)
    smoothed = products
    for _ in range(2):
        smoothed = (products + 2 * (MATRIX @ smoothed) / degree) / 3
    boost = np.exp(1.5 * smoothed / np.sqrt(np.mean(products**2)))
    expected = (solve_pagerank(MATRIX, dict.fromkeys(SEEDS, 1)) + 0.3 / degree.sum()) * boost
    np.testing.assert_allclose(ranking.scores, expected, rtol=2e-3)


def test_held_out_seeds_use_only_informative_features(client):
    ranking = mp.rank(MATRIX, SEEDS, node_features=FEATURES, client=client)
    is_scored = ranking.status != "seed"
    assert average_precision_score(IS_CASE[is_scored], ranking.scores[is_scored]) > 0.8
    noisy = mp.rank(
        MATRIX, range(0, 60, 3), node_features=np.random.default_rng(1).normal(size=(len(TRUTH), 4))
    )
    is_scored = noisy.status != "seed"
    assert average_precision_score(TRUTH[is_scored] == 0, noisy.scores[is_scored]) > 0.95


def test_features_rank_unreachable_nodes():
    matrix = sp.block_diag([MATRIX, [[0, 0], [0, 0]]]).tocsr()
    ranking = mp.rank(matrix, SEEDS, node_features=np.vstack([FEATURES, [[3] * 4, [0] * 4]]))
    assert ranking.scores[-2] > ranking.scores[-1] > 0 and ranking.status[-1] == "inferred"


def test_commands_keep_the_features_and_carry_their_columns(tmp_path):
    ids = [f"n{i}" for i in range(len(TRUTH))]
    table = pd.DataFrame(FEATURES, pd.Index(ids, name="id"), list("abcd"))
    table.to_csv(features := tmp_path / "features.csv")
    edges = write_csv(tmp_path / "edges.csv", "source,target,weight", list_edges(MATRIX))
    newer = write_csv(tmp_path / "newer.csv", "source,target,weight", [("new", "n1", 1), *list_edges(MATRIX)])
    seeds, output = (
        write_csv(tmp_path / "seeds.csv", "id", [[ids[seed]] for seed in SEEDS]),
        tmp_path / "top.csv",
    )
    options = (
        "--node-features",
        features,
        "--carry",
        "a",
        "--top",
        8,
        "--run-dir",
        tmp_path / "run",
        "-o",
        output,
    )
    run_command("rank", edges, "--seeds", seeds, *options)
    output.unlink()
    run_command("update", tmp_path / "run", "--graph", newer)
    top = pd.read_csv(output, index_col="id")
    assert all(int(id_[1:]) % 7 == 0 for id_ in top.index)
    np.testing.assert_allclose(top["a"], table["a"][top.index])
