"""Updates against cold runs, and the changes that they list."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import measureprop as mp
from tests.daily.graphs import list_edges, make_communities, run_command, write_csv

MATRIX, TRUTH = make_communities()
EDGES = list_edges(MATRIX)
# The new graph lacks n239, and gains nodes, a component and heavy edges.
NEW_EDGES = [edge for edge in EDGES if "n239" not in edge]
NEW_EDGES += [(f"n{i}", f"n{i + 100}", 30.0) for i in range(0, 12, 2)] + [("new", "n5", 1.0), ("u", "v", 1.0)]
SEEDS = {f"n{i}": "bcd"[TRUTH[i]] for i in range(12)}
MORE_SEEDS = {"n0": "c", "n50": "a", "u": "b"}


def get_by_id(result, values):
    return dict(zip(result.ids.tolist(), values.tolist(), strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "mass", "tol": 1e-6},
        {"method": "harmonic"},
        {"method": "spreading"},
        {"keep": 4, "tol": 1e-6},
    ],
    ids=str,
)
@pytest.mark.parametrize("more_seeds", [None, MORE_SEEDS], ids=["graph", "both"])
def test_update_matches_cold_run_and_lists_changes(options, more_seeds):
    previous = mp.propagate(EDGES, SEEDS, shards=3, **options)
    updated = previous.update(more_seeds, graph=NEW_EDGES)
    cold = mp.propagate(NEW_EDGES, SEEDS | (more_seeds or {}), **options)
    assert updated.ids.tolist() == cold.ids.tolist()
    np.testing.assert_allclose(updated.distributions, cold.distributions, atol=5e-3)
    old_labels, labels = get_by_id(previous, previous.labels), get_by_id(updated, updated.labels)
    expected = [
        (id_, old_labels[id_], label) for id_, label in labels.items() if old_labels.get(id_, label) != label
    ]
    assert expected and [tuple(row.values())[:3] for row in updated.changes.to_pylist()] == expected


def test_rebuilt_graph_with_another_order_needs_few_iterations(tmp_path):
    previous = mp.propagate(EDGES, SEEDS, "harmonic", shards=3)
    updated = previous.update(graph=mp.build(EDGES[::-1], tmp_path / "graph.zarr", ordering="rcm", shards=5))
    assert updated.n_iter <= previous.n_iter / 4 and len(updated.changes) == 0


def test_prior_per_node_and_real_values_follow_their_nodes():
    p0 = {"n100": {"d": 1}, "n200": {"b": 1, "c": 1}}
    for seeds, options in (
        (SEEDS, {"p0": p0, "nu": 5, "tol": 1e-6}),
        ({"n0": 1, "n1": 5}, {"method": "harmonic", "real_valued": True}),
    ):
        updated = mp.propagate(EDGES, seeds, **options).update(graph=NEW_EDGES[-2::-1])
        cold = mp.propagate(NEW_EDGES[-2::-1], seeds, **options)
        np.testing.assert_allclose(updated.distributions, cold.distributions, atol=5e-3)


def test_ranking_update_matches_cold_run_and_lists_new_top_nodes(tmp_path, client):
    previous = mp.rank([*EDGES, ("n0", "x", 1.0), ("x", "y", 1.0)], ["n0", "n3"], damping=0.9, top=20)
    edges = [*NEW_EDGES, ("x", "y", 1.0)]
    previous.update({"n1": 2}, graph=edges, run_dir=tmp_path / "run", client=client)
    updated, cold = (
        mp.open_result(tmp_path / "run"),
        mp.rank(edges, {"n0": 1, "n3": 1, "n1": 2}, damping=0.9, validate=False),
    )
    np.testing.assert_allclose(updated.scores, cold.scores, rtol=5e-3)
    assert get_by_id(updated, updated.status)["x"] == "unreachable"
    old_top = previous.to_pandas()["id"].tolist()
    assert (
        updated.changes["id"].to_pylist()
        == [id_ for id_ in updated.to_pandas()["id"] if id_ not in old_top]
        != []
    )


def test_ranking_gains_a_class():
    updated = mp.rank(EDGES, {"n0": "spam"}).update({"n1": "fraud"})
    np.testing.assert_allclose(
        updated.scores, mp.rank(EDGES, {"n0": "spam", "n1": "fraud"}).scores, rtol=5e-3
    )
    with pytest.raises(mp.InputError, match="new seeds need labels"):
        updated.update(["n2"])


def test_invalid_updates_are_refused():
    previous = mp.propagate(EDGES, SEEDS | {"n239": "b"})
    with pytest.raises(mp.InputError, match="needs more seeds"):
        previous.update()
    with pytest.raises(mp.InputError, match="whole graph, not only its new edges"):
        previous.update(graph=NEW_EDGES[-5:])
    with pytest.raises(mp.InputError, match="only for an update"):
        _ = previous.changes
    with pytest.raises(mp.InputError, match="no option mu"):
        previous.update(MORE_SEEDS, mu=1)
    with pytest.warns(UserWarning, match="1 of the run's seeds are not in the new graph"):
        previous.update(graph=NEW_EDGES)


def test_command_writes_changes_and_keeps_the_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, edges in (("old.csv", EDGES), ("new.csv", NEW_EDGES)):
        write_csv(tmp_path / name, "source,target,weight", edges)
    for name, seeds in (("seeds.csv", SEEDS), ("more.csv", MORE_SEEDS)):
        write_csv(tmp_path / name, "id,label", seeds.items())
    run_command(
        "label", "old.csv", "--seeds", "seeds.csv", "--top-k", 2, "--run-dir", "run1", "-o", "old_labels.csv"
    )
    arguments = "--graph", "new.csv", "--seeds", "more.csv", "--run-dir", "run2", "--changes", "changes.csv"
    outcome = run_command("update", "run1", *arguments, "-o", "labels.csv")
    merged = pd.read_csv("old_labels.csv").merge(pd.read_csv("labels.csv"), on="id")
    changed_ids = merged["id"][merged["label_x"].fillna("") != merged["label_y"].fillna("")]
    assert "label_2_y" in merged and set(pd.read_csv("changes.csv")["id"]) == set(changed_ids)
    assert f"Nodes whose label changed: {len(changed_ids)}\n" in outcome.stderr
    assert (
        "is, or lies within, the input"
        in run_command("update", "run1", "--seeds", "more.csv", "-o", "more.csv", exit_code=2).output
    )
    assert (
        "holds a run that differs"
        in run_command("update", "run1", "--seeds", "more.csv", "--run-dir", "run1", exit_code=2).output
    )


def test_resume_and_update_write_to_the_recorded_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, output = write_csv(tmp_path / "edges.csv", "source,target,weight", EDGES), tmp_path / "queue.csv"
    seeds, more = (
        write_csv(tmp_path / name, "id", [[id_]]) for name, id_ in (("a.csv", "n0"), ("b.csv", "n1"))
    )
    run_command(
        "rank", edges, "--seeds", seeds, "--max-iter", 2, "--run-dir", "run", "-o", "queue.csv", exit_code=3
    )
    monkeypatch.chdir(tmp_path.parent)
    output.unlink()
    assert run_command("resume", tmp_path / "run", "--max-iter", 500, "-o", "-").stdout.startswith("id,score")
    mp.resume(tmp_path / "run", write_output=False).update(["n2"])
    assert not output.exists()
    assert run_command("resume", tmp_path / "run", "--top", 4).stdout == "" and len(pd.read_csv(output)) == 4
    assert (
        run_command("update", tmp_path / "run", "--seeds", more, "--run-dir", tmp_path / "run2").stdout == ""
    )
    assert (pd.read_csv(output)["status"] == "seed").sum() == 2
    output.unlink()
    mp.resume(tmp_path / "run2")
    assert len(pd.read_csv(output)) == len(TRUTH)


@pytest.mark.parametrize("ordering", [None, "rcm"])
def test_appended_store_needs_no_id_lookup(tmp_path, monkeypatch, ordering):
    old = mp.build(EDGES, tmp_path / "old.zarr", shards=3)
    added = write_csv(tmp_path / "added.csv", "source,target,weight", NEW_EDGES[-8:])
    new = mp.build([old, added], tmp_path / "new.zarr", **({"ordering": ordering} if ordering else {}))
    previous, cold = (mp.propagate(graph, SEEDS, "harmonic") for graph in (old, new))
    joined = previous.update(graph=[*EDGES, *NEW_EDGES[-8:]])
    monkeypatch.delattr("measureprop.problem.node_map.lookup_graph_nodes")
    updated = previous.update(graph=new)
    np.testing.assert_allclose(updated.distributions, cold.distributions, atol=5e-3)
    assert updated.history[0]["bound"] == pytest.approx(joined.history[0]["bound"], rel=0.2)
    assert sorted(updated.changes["id"].to_pylist()) == sorted(joined.changes["id"].to_pylist()) != []


def test_update_from_edges_keeps_the_edge_policy():
    edges = [("a", "b", 1), ("a", "b", 1), ("b", "c", 1.5)]
    previous = mp.propagate(edges, {"a": "x", "c": "y"}, "harmonic", duplicates="sum")
    assert previous.update(graph=[*edges, ("c", "d", 1)]).labels.tolist() == ["x", "x", "y", "y"]


def test_stored_ranking_update_resumes(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "ranking.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert mp.open_result(tmp_path / "ranking").n_iter == 2
    ranking = mp.resume(tmp_path / "ranking", max_iter=100)
    edges = [("a", "b", 2.0), ("b", "c", 1.0), ("c", "d", 1.0), ("x", "y", 1.0), ("d", "e", 3.0)]
    expected = mp.rank(edges, {"a": "fraud", "b": "fraud", "d": "spam"}, validate=False)
    np.testing.assert_allclose(ranking.scores, expected.scores, rtol=1e-3)
    assert len(ranking.to_arrow()) == 4 and ranking.changes["id"].to_pylist() == ["c", "d", "e"]
