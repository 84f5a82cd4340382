"""Typed graphs in runs and analyses. The reference is the same graph with the types written into the ids."""

import csv
import io
import json
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main
from measureprop.decision.folds import order_candidates
from measureprop.problem.builder import build_problem

TYPED = {"edge_options": mp.EdgeOptions(node_types=("user", "movie"))}
EXAMPLES = {
    "konect": {
        "out.ratings": "% bip unweighted\n% 4 2 4\n1 3\n1 4\n2 1\n2 2\n",
        "s.csv": "id,label\n1,A\n2,B\n",
    },
    "neo4j": {
        "e.csv": ":START_ID(User),:END_ID(Item),:TYPE\n1,2,LIKES\n1,3,LIKES\n2,1,LIKES\n2,4,LIKES\n",
        "s.csv": "id:ID(Item),:LABEL\n3,jazz\n4,rock\n",
    },
    "ratings": {
        "e.csv": "userId,movieId\n1,3\n1,4\n2,1\n2,2\n",
        "s.csv": "movieId,label\n3,comedy\n1,horror\n",
    },
    "accounts": {
        "cards.csv": "account_id,card_id\n3,2\n4,2\n1,4\n",
        "devices.csv": "account_id,device_id\n1,2\n2,2\n3,1\n",
        "s.csv": "account_id,label\n1,bad\n3,good\n",
    },
}


class Ratings(NamedTuple):
    edges: list
    seeds: dict
    truth: dict  # By movie id.
    result: mp.Result
    reference: mp.Result


def prefix_keys(mapping):
    return {f"{node_type}:{id_}": value for (node_type, id_), value in mapping.items()}


def get_labels(result):
    keys = result.ids if result.node_types is None else map("{}:{}".format, result.node_types, result.ids)
    return dict(zip(keys, result.labels, strict=True))


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def ratings():
    """Users mostly rate the movies of their own parity. Two movies are in a component without seeds."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(150), 5)
    movies = 2 * rng.integers(100, size=len(users)) + (users + (rng.random(len(users)) < 0.2)) % 2
    edges = [*zip(users.tolist(), movies.tolist(), strict=True), (900, 900), (900, 901)]
    truth = {movie: "ab"[movie % 2] for _, movie in edges}
    seeds = {("movie", movie): truth[movie] for movie in list(truth)[:30]} | {("user", 7): "b"}
    prefixed_edges = [(f"user:{user}", f"movie:{movie}") for user, movie in edges]
    options = {"rule": "mass", "tol": 1e-6}
    result = mp.propagate(edges, seeds, shards=3, **options, **TYPED)
    return Ratings(edges, seeds, truth, result, mp.propagate(prefixed_edges, prefix_keys(seeds), **options))


@pytest.mark.parametrize(
    ("example", "flags", "question", "expected"),
    [
        ("konect", "--seed-node-type left", "--seed-node-type", "right 1 B,right 2 B,right 3 A,right 4 A"),
        ("neo4j", "", None, "Item 2 jazz,Item 1 rock,User 1 jazz,User 2 rock"),
        ("ratings", "--node-types header", "--node-types header", "movie 4 comedy,movie 2 horror"),
        ("ratings", "--node-types user,movie", "--node-types none", "movie 4 comedy,user 2 horror"),
        ("accounts", "--node-types header", "--node-types header", "account 2 bad,account 4 good"),
    ],
)
def test_published_layouts(tmp_path, example, flags, question, expected):
    for name, text in EXAMPLES[example].items():
        (tmp_path / name).write_text(text)
    *edges, seeds = (tmp_path / name for name in EXAMPLES[example])
    if question:
        refusal = run_command("label", *edges, "--seeds", seeds)
        assert refusal.exit_code == 2
        assert question in refusal.stderr
    rows = list(
        csv.reader(io.StringIO(run_command("label", *edges, "--seeds", seeds, *flags.split()).stdout))
    )
    assert rows[0] == ["id", "label", "score", "margin", "status", "node_type"]
    assert set(expected.split(",")) <= {f"{row[5]} {row[0]} {row[1]}" for row in rows}


def test_typed_run_equals_run_with_prefixed_ids(ratings):
    assert get_labels(ratings.result) == get_labels(ratings.reference)
    frame = ratings.result.to_pandas()
    assert frame["id"].dtype == np.int64
    assert frame["node_type"].tolist() == ratings.result.node_types.tolist()
    assert ratings.result.summary["seeds"]["node_types"] == {"user": 1, "movie": 30}


def test_folds_of_equal_ids_are_independent_of_node_order(ratings):
    seeds = {(node_type, id_): "ab"[id_ % 2] for node_type in ("user", "movie") for id_ in range(2, 40)}
    orders = []
    for ordering in ("none", "rcm"):
        with warnings.catch_warnings(action="ignore"):  # Not every movie has a rating.
            problem = build_problem(ratings.edges, seeds, ordering=ordering, **TYPED)
        nodes = problem.seeds.node[order_candidates(problem.graph, problem.seeds)]
        orders.append(problem.graph.read_input_rows(0)[nodes].tolist())
    assert orders[0] == orders[1]


def test_seed_without_type_takes_the_only_type_with_its_id():
    edges = [(1, 3), (1, 4), (2, 1), (2, 5)]
    assert get_labels(mp.propagate(edges, {3: "a", 5: "b"}, **TYPED))["movie:1"] == "b"
    with pytest.raises(mp.InputError, match="id 1 of the seeds exists in several node types: user, movie"):
        mp.propagate(edges, {3: "a", 1: "b"}, **TYPED)
    with pytest.warns(UserWarning, match="1 of the seeds are not in the graph"):
        mp.propagate(edges, {("movie", 3): "a", ("movie", 2): "b", ("user", 2): "b"}, **TYPED)


def test_numbers_without_type_must_match_one_type(tmp_path):
    edges = [(1, 3), (1, 4), (2, 1), (2, 5)]  # The movie 2 is absent, and the user 2 is present.
    with pytest.raises(mp.InputError, match="seeds have no node type, and match nodes of several"):
        mp.propagate(edges, {3: "a", 2: "b"}, **TYPED)
    result = mp.propagate(edges, {3: "a", 5: "b"}, **TYPED)
    with pytest.raises(mp.InputError, match="truth have no node type, and match nodes of several"):
        mp.evaluate(result, {4: "a", 2: "b"})
    assert mp.evaluate(result.select_node_type("movie"), {4: "a", 2: "b"}).n_scored == 1
    named = mp.propagate([("ann", "Up"), ("bob", "It")], {"ann": "a", "It": "b"}, **TYPED)
    assert get_labels(named)["user:bob"] == "b"


def test_label_file_of_one_type_rejects_truth_of_another(tmp_path):
    result = mp.propagate(
        [(1, 3), (1, 4), (2, 1), (2, 5)], {3: "a", 5: "b"}, output_node_type="movie", **TYPED
    )
    result.write(path := tmp_path / "movies.csv")
    truth = pd.DataFrame({"userId": [1], "label": "b"})
    with pytest.raises(mp.InputError, match=r"'userId', but .* only nodes of type movie"):
        mp.evaluate(path, truth)
    assert mp.evaluate(path, truth.rename(columns={"userId": "movieId"})).accuracy == 1
    assert mp.evaluate(path, truth, seed_options=mp.SeedOptions(node_type="movie")).accuracy == 1


@pytest.mark.parametrize("is_streamed", [False, True])
def test_output_node_type_limits_arrays_tables_and_counts(ratings, tmp_path, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr("measureprop.results.table.MAX_SORTED_ROWS", 0)
    options = {"output_node_type": "movie", "rule": "argmax", "shards": 3, **TYPED}
    mp.propagate(ratings.edges, ratings.seeds, run_dir=tmp_path, multi_label=True, **options)
    result = mp.open_result(tmp_path)
    full = mp.propagate(ratings.edges, ratings.seeds, **options | {"output_node_type": None})
    assert result.ids.tolist() == sorted(ratings.truth)
    np.testing.assert_allclose(result.scores, full.scores[full.node_types == "movie"], atol=1e-3)
    frame = result.to_pandas().query("rank == 1")
    assert (sorted(frame["id"]), set(frame["node_type"])) == (sorted(ratings.truth), {"movie"})
    assert result.summary["status"] == frame["status"].value_counts().to_dict()
    assert result.summary["classes"] == full.select_node_type("movie").summary["classes"]


def test_priors_apply_to_the_output_type(ratings, client):
    options = {"priors": {"a": 0.2, "b": 0.8}, "output_node_type": "user", **TYPED}
    for resources in ({}, {"client": client}):
        result = mp.propagate(ratings.edges, ratings.seeds, **options, **resources)
        assert np.mean(result.labels[result.status == "inferred"] == "a") == pytest.approx(0.2, abs=0.01)


def test_mass_rule_normalizes_over_the_output_type(ratings):
    result = mp.propagate(ratings.edges, ratings.seeds, rule="mass", output_node_type="user", **TYPED)
    p = result.distributions[result.status == "inferred"]
    expected = p / ((p.sum(axis=0) + 0.5) / (len(p) + 1))
    scores = result.scores[result.status == "inferred"]
    np.testing.assert_allclose(scores, expected / expected.sum(axis=1, keepdims=True), rtol=1e-4)


def test_unknown_output_node_type_is_refused(ratings):
    with pytest.raises(mp.InputError, match=r"output_node_type: .* Its types are user, movie"):
        mp.propagate(ratings.edges, ratings.seeds, output_node_type="film", **TYPED)
    with pytest.raises(mp.InputError, match="It has no types"):
        mp.suggest(ratings.reference, output_node_type="movie")


def test_warm_start_matches_nodes_by_type_and_id(ratings):
    swapped = [(movie, user) for user, movie in ratings.edges]
    options = {"edge_options": mp.EdgeOptions(node_types=("movie", "user")), "rule": "mass"}
    result = mp.propagate(swapped, ratings.seeds, start_from=ratings.result, **options)
    assert result.n_iter <= 3
    assert get_labels(result) == get_labels(ratings.result)
    assert get_labels(ratings.result.update({("user", 900): "c"}))["movie:900"] == "c"
    with pytest.raises(mp.InputError, match=r"Only one of .* has node types"):
        mp.propagate(swapped, ratings.seeds, start_from=ratings.reference, **options)


def test_node_prior_is_matched_by_type():
    p0 = pd.DataFrame({"id": [1, 1], "node_type": ["user", "movie"], "a": [0.9, 0.1], "b": [0.1, 0.9]})
    labels = get_labels(mp.propagate([(1, 2), (2, 1)], None, p0=p0, **TYPED))
    assert labels == {"user:1": "a", "user:2": "b", "movie:1": "b", "movie:2": "a"}
    with pytest.raises(mp.InputError, match=r"Pass it as \('user', 1\)"):
        mp.propagate([(1, 2), (2, 1)], None, p0=p0.drop(columns="node_type")[:1], **TYPED)


def test_evaluation_matches_truth_by_type(ratings, tmp_path):
    typed_truth = {("movie", id_): label for id_, label in ratings.truth.items()}
    expected = mp.evaluate(ratings.reference, prefix_keys(typed_truth))
    ratings.result.write(tmp_path / "labels.csv")
    for source in (ratings.result, tmp_path / "labels.csv"):
        evaluations = [
            mp.evaluate(source, typed_truth),
            mp.evaluate(source, ratings.truth, seed_options=mp.SeedOptions(node_type="movie")),
            mp.evaluate(source, ratings.truth, output_node_type="movie"),
            mp.evaluate(source, typed_truth | {("user", 1): "a"}, output_node_type="movie"),
        ]
        for evaluation in evaluations:
            assert (evaluation.n_scored, evaluation.accuracy) == (expected.n_scored, expected.accuracy)
        assert evaluations[-1].left_out == {"seeds": 30, "nodes of other types": 1}
        with pytest.raises(mp.InputError, match="of the truth exists in several node types"):
            mp.evaluate(source, ratings.truth)
    ratings.result.to_pandas().drop(columns="status").to_csv(tmp_path / "plain.csv", index=False)
    assert mp.evaluate(tmp_path / "plain.csv", typed_truth, seeds=ratings.seeds).n_scored == expected.n_scored
    movies = ratings.result.select_node_type("movie")
    assert mp.evaluate(movies, [ratings.truth[id_] for id_ in movies.ids]).accuracy == expected.accuracy


@pytest.mark.parametrize("node_type", ["user", "movie"])
def test_suggestions_have_the_output_type(ratings, node_type):
    rows = mp.suggest(ratings.result, 1000, output_node_type=node_type).to_pylist()
    view = ratings.result.select_node_type(node_type)
    assert sorted(row["id"] for row in rows) == view.ids[view.status != "seed"].tolist()
    assert {row["node_type"] for row in rows} == {node_type}
    assert rows[0]["id"] >= 900


def test_commands_read_a_typed_run(ratings, tmp_path):
    run = tmp_path / "run"
    mp.propagate(ratings.edges, ratings.seeds, run_dir=run, **TYPED)
    assert "--node-type" in run_command("explain", run, "900").stderr
    for flag in ("--node-type", "--output-node-type"):
        explanation = json.loads(run_command("explain", run, "900", flag, "user", "--json").stdout)
        neighbors = [(row["node_type"], row["id"]) for row in explanation["neighbors"]]
        assert (explanation["node_type"], neighbors) == ("user", [("movie", 900), ("movie", 901)])
    assert repr(mp.explain(run, ("user", 7))).startswith("user 7: b, seed")
    assert "node_type" in mp.contradicted_seeds(run, folds=2).column_names
    counts = f"151 user, {len(ratings.truth)} movie"
    assert counts in run_command("info", run / "graph").stdout
    assert counts in mp.report(run, holdout=0.3, output_node_type="movie")
