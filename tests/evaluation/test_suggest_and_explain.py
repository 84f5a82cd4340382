import json

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import shortest_path

import measureprop as mp


def test_suggestions_begin_with_the_hubs_of_unreachable_components(case, run_cli):
    ids = mp.suggest(case.directory / "run", 8)["id"].to_pylist()
    assert ids[0] == "n304" and ids[1] in ("n305", "n306")
    assert len(set(ids) - set(case.seeds)) == 8
    assert [line.split(",")[0] for line in run_cli("suggest", "run", "-n", 8).stdout.splitlines()] == [
        "id",
        *ids,
    ]


def test_suggestions_are_unique_when_n_exceeds_nodes(case):
    assert sorted(mp.suggest(case.result, 1000)["id"].to_pylist()) == sorted(
        set(case.truth) - set(case.seeds)
    )
    assert len(mp.suggest([("a", "b")], seeds={"a": "x", "b": "y"})) == 0


@pytest.mark.parametrize("shards", [1, 5])
def test_suggestions_cover_unseeded_communities(shards):
    clique = np.ones((12, 12)) - np.eye(12)
    chain = sp.block_diag([clique] * 8, format="lil")
    for node in range(11, 95, 12):
        chain[node, node + 1] = chain[node + 1, node] = 1
    ids = mp.suggest(chain.tocsr(), 4, seeds={0: "x", 95: "y"}, shards=shards)["id"].to_numpy()
    assert len(set(ids // 12)) == 4 and not {0, 7} & set(ids // 12)


@pytest.mark.parametrize("node", [1, 6, 200])
def test_explanation_matches_the_matrix(case, node):
    explanation = mp.explain(case.directory / "run", f"n{node}", max_neighbors=1000)
    label_of, row = dict(zip(case.result.ids, case.result.labels, strict=True)), case.matrix[[node]]
    weights = {f"n{j}": w for j, w in zip(row.indices, row.data, strict=True)}
    assert explanation.label == label_of[f"n{node}"] == explanation.scores[0]["label"]
    assert {item["id"]: item["weight"] for item in explanation.neighbors} == pytest.approx(weights)
    for vote in explanation.votes:
        total = sum(w for id_, w in weights.items() if label_of[id_] == vote["label"])
        assert vote["share"] == pytest.approx(total / row.sum())
    hops = shortest_path(case.matrix, unweighted=True, indices=node)
    distances = {id_: hops[int(id_[1:])] for id_ in case.seeds if id_ != f"n{node}"}
    assert [seed["hops"] for seed in explanation.nearest_seeds] == sorted(distances.values())[:5]
    assert all(distances[seed["id"]] == seed["hops"] for seed in explanation.nearest_seeds)


def test_explanation_follows_directed_edges_both_ways():
    explanation = mp.explain([(1, 2), (3, 2), (3, 4)], "2", seeds={1: "x", 4: "y"}, directed=True)
    assert [item["id"] for item in explanation.neighbors] == [1, 3]
    assert [(seed["id"], seed["hops"]) for seed in explanation.nearest_seeds] == [(1, 1), (4, 2)]


def test_command_explains_any_node(run_cli):
    assert "no path leads to a seed" in run_cli("explain", "run", "n304").stdout
    assert "Nearest seeds" in run_cli("explain", "edges.csv", "n1", "--seeds", "seeds.tsv").stdout
    assert (
        len(json.loads(run_cli("explain", "run", "n1", "--json", "--max-seeds", 2).stdout)["nearest_seeds"])
        == 2
    )
    assert run_cli("explain", "run", "n1", "-o", "-").stdout.startswith("role,id,label")


def test_flipped_seeds_are_contradicted_except_singletons(case):
    y, seeded = case.y, np.arange(0, 300, 3)
    same_class_fraction = (case.matrix * (y[:, None] == y)).sum(axis=1) / case.matrix.sum(axis=1)
    flipped = [int(seeded[(same_class_fraction * (y == item))[seeded].argmax()]) for item in range(3)]
    seeds = {i: y[i] for i in seeded} | {i: (y[i] + 1) % 3 for i in flipped} | {1: 7}
    rows = mp.contradicted_seeds(case.matrix, seeds, shards=3).to_pylist()
    suggested = {row["id"]: row["suggested"] for row in rows}
    assert [suggested[i] for i in flipped] == [0, 1, 2] and 1 not in suggested and len(rows) < 10


def test_empty_contradicted_table_has_header(run_cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("source,target\na,b\nc,d\n")
    (tmp_path / "seeds.csv").write_text("id,label\na,x\nb,x\nc,y\nd,y\n")
    outcome = run_cli("explain", tmp_path / "pairs.csv", "--seeds", tmp_path / "seeds.csv", "--contradicted")
    assert outcome.stdout.split() == ["id,label,suggested,neighbor_share,margin"]
