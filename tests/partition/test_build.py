"""The in-memory and external builds produce the reference graph."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.core.progress import collect_phase_times
from measureprop.partition.budget import BuildBudget
from measureprop.partition.external import ids
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore
from measureprop.partition.options import BuildOptions
from measureprop.problem.graph_source import load_graph
from tests.partition.graphs import (
    assert_same_edges,
    compute_expected_edges,
    make_random_rows,
    read_all_ids,
    read_edge_weights,
    read_ids_by_input_row,
    snapshot_directory,
    write_parts,
)

SMALL_BUDGET = "1MB"  # Makes tasks of 2^14 stored edges.
N_ROWS = 20_000
ID_FORMATTERS = {
    "integers": lambda node: str(3 * node - 50),
    "scattered integers": lambda node: str(node * 0x9E3779B97F4A7C15 % 2**64 - 2**63),
    "text": lambda node: f"page#{node}" + "é" * (node % 11),
}


@pytest.fixture(scope="module")
def sample_build(tmp_path_factory):
    """Edge files with text ids, and the digest of an uninterrupted build."""
    directory = tmp_path_factory.mktemp("sample_build")
    edges = write_parts(directory / "edges", make_random_rows(3000, N_ROWS, name=ID_FORMATTERS["text"]))
    return edges, mp.build(edges, directory / "graph", memory=SMALL_BUDGET).digest


def build_and_compare(edges, directory, **options):
    """Assert that the external and in-memory builds are equal, and return the former."""
    options = {"ordering": "none", "shards": 3, **options}
    in_memory = mp.build(edges, directory / "small", **options)
    with collect_phase_times() as seconds:
        external = mp.build(edges, directory / "large", memory=SMALL_BUDGET, **options)
    assert "merge edges" in seconds
    assert (external.digest, external.report) == (in_memory.digest, in_memory.report)
    assert sorted(os.listdir(external.path)) == ["shards", "zarr.json"]
    external.verify()
    return external


@pytest.mark.parametrize("kind", ID_FORMATTERS)
def test_id_type_and_order_are_independent_of_budget(tmp_path, kind):
    rows = make_random_rows(5000, N_ROWS, name=ID_FORMATTERS[kind])
    graph = build_and_compare(write_parts(tmp_path / "edges", rows), tmp_path)
    assert_same_edges(read_edge_weights(graph), compute_expected_edges(rows))
    seen = list(dict.fromkeys(id_ for row in rows for id_ in row[:2]))
    assert read_ids_by_input_row(graph) == (seen if kind == "text" else sorted(seen, key=int))


def test_one_late_text_id_makes_all_ids_text(tmp_path):
    rows = [*make_random_rows(5000, N_ROWS, name=str), ("007", "7", 1.0)]
    graph = build_and_compare(write_parts(tmp_path / "edges", rows), tmp_path)
    assert_same_edges(read_edge_weights(graph), compute_expected_edges(rows))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("duplicates", "self_loops"), [("max", "keep"), ("sum", "drop"), ("mean", "keep")])
def test_edge_policy_and_report_match_reference(tmp_path, directed, duplicates, self_loops):
    rows, policy = make_random_rows(2000, N_ROWS), {"duplicates": duplicates, "self_loops": self_loops}
    rows = [(a, b, weight * 1e30) for a, b, weight in rows]
    options = {"shards": 3, "ordering": "none", "directed": directed, **policy}
    in_memory, graph = (
        mp.build(rows, tmp_path / "a", **options),
        mp.build(rows, tmp_path / "b", memory=SMALL_BUDGET, **options),
    )
    expected = compute_expected_edges(rows, directed, **policy)
    assert_same_edges(read_edge_weights(graph), expected)
    assert_same_edges(read_edge_weights(graph, True), {(b, a): weight for (a, b), weight in expected.items()})
    assert graph.report == in_memory.report
    zeros = sum(weight == 0 for *_, weight in rows)
    loops = sum(a == b and weight > 0 for a, b, weight in rows) * (self_loops == "drop")
    distinct = len({pair if directed else frozenset(pair) for pair in expected})
    names = ("edges_read", "zero_weights_dropped", "self_loops_dropped", "duplicates_merged")
    assert [graph.report[name] for name in names] == [N_ROWS, zeros, loops, N_ROWS - zeros - loops - distinct]


@pytest.mark.parametrize(("duplicates", "weighted"), [("max", False), ("sum", True)])
def test_unweighted_edges_store_weights_only_when_summed(tmp_path, duplicates, weighted):
    rows = [row[:2] for row in make_random_rows(2000, N_ROWS)]
    graph = mp.build(rows, tmp_path, memory=SMALL_BUDGET, duplicates=duplicates)
    assert graph.weighted == weighted
    assert_same_edges(
        read_edge_weights(graph), compute_expected_edges([(*row, 1) for row in rows], duplicates=duplicates)
    )


@pytest.mark.parametrize("ordering", ["cluster", "rcm"])
def test_ordering_preserves_edges_components_and_isolated_nodes(tmp_path, ordering):
    reference = nx.relabel_nodes(nx.gnm_random_graph(15_000, 14_000, seed=0), "n{}".format)
    graph = mp.build(reference, tmp_path, memory=SMALL_BUDGET, ordering=ordering, shards=5)
    assert_same_edges(read_edge_weights(graph), compute_expected_edges((a, b, 1) for a, b in reference.edges))
    assert read_ids_by_input_row(graph) == list(reference)
    members = {}
    for id_, component in zip(
        read_all_ids(graph), np.concatenate([*map(graph.read_components, range(5))]), strict=True
    ):
        members.setdefault(component, set()).add(id_)
    assert set(map(frozenset, members.values())) == set(map(frozenset, nx.connected_components(reference)))


def test_external_build_balances_shards_around_hub(tmp_path):
    rows = [(0, leaf) for leaf in range(1, 50_001)] + [(node, node + 1) for node in range(50_001, 150_000)]
    graph = mp.build(np.array(rows), tmp_path / "graph", memory="8MB", shards=8, ordering="none")
    work = graph.edge_counts[0] + np.diff(graph.bounds)
    assert graph.n_edges == 2 * len(rows)
    assert work.max() < 1.1 * work.mean()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(1, 2)] * 200_000, {}, r"Node \d, with 200,000 edge rows, does not fit.*Raise memory"),
        (np.arange(400_000).reshape(-1, 2), {}, "400,000 nodes does not fit.*Raise memory"),
        ([(node, node) for node in range(N_ROWS)], {}, "no edges"),
        ([(n, n + 1) for n in range(N_ROWS)] + [(9001, 9000)], {"duplicates": "error"}, "9000 and 9001"),
    ],
    ids=["hub", "nodes", "loops", "duplicate"],
)
def test_rejected_build_reports_cause_and_removes_files(tmp_path, rows, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.build(np.array(rows), tmp_path / "graph", memory=SMALL_BUDGET, scratch=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_nonempty_parts_must_agree_on_weights(tmp_path):
    edges = write_parts(tmp_path / "edges", [("a", "b", 0.5)], 2)
    (tmp_path / "edges" / "part-2.csv").touch()
    assert read_edge_weights(load_graph(edges)) == {("a", "b"): 0.5, ("b", "a"): 0.5}
    (tmp_path / "edges" / "part-2.csv").write_text("source,target\nb,c\n")
    with pytest.raises(mp.InputError, match=r"part-0\.csv has weights and .*part-2\.csv has none"):
        load_graph(edges)


def test_insufficient_disk_space_fails_early(sample_build, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(mp.RunError, match="100 kB free"):
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
        mp.build(sample_build[0], tmp_path, memory=SMALL_BUDGET)
    assert mp.build(sample_build[0], tmp_path, memory=SMALL_BUDGET).digest == sample_build[1]


def interrupt_after_writes(patch, n_writes):
    write_segments, count = ScratchStore.write_segments, iter(range(10**6))

    def write_then_interrupt(*arguments):
        write_segments(*arguments)
        if next(count) >= n_writes:
            raise KeyboardInterrupt

    patch.setattr(ScratchStore, "write_segments", write_then_interrupt)


def test_missing_input_preserves_interrupted_build(sample_build, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_writes(patch, 5)
        mp.build(sample_build[0], tmp_path, memory=SMALL_BUDGET, threads=1)
    before = snapshot_directory(tmp_path)
    with pytest.raises(mp.InputError, match="no such file"):
        mp.build(sample_build[0] + "x", tmp_path, memory=SMALL_BUDGET)
    assert snapshot_directory(tmp_path) == before


def test_repeatedly_interrupted_build_matches_uninterrupted(sample_build, tmp_path, monkeypatch):
    for attempt in range(200):
        with monkeypatch.context() as patch:
            interrupt_after_writes(patch, 1 + attempt % 7)
            try:
                graph = mp.build(sample_build[0], tmp_path, memory=SMALL_BUDGET, threads=1)
                break
            except KeyboardInterrupt:
                with pytest.raises(mp.StoreError, match="not finished"):
                    mp.open_graph(tmp_path)
    assert 10 < attempt < 199
    assert graph.digest == sample_build[1]
    graph.verify()


_KILLED_BUILD = """
import os, signal, sys
import measureprop as mp
from measureprop.partition.external import output

def write_then_kill(*arguments, write=output.write_shard):
    write(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

output.write_shard = write_then_kill
mp.build(sys.argv[1], sys.argv[2], memory=sys.argv[3], overwrite=True)
"""


def test_killed_build_preserves_old_graph_and_resumes_without_rereading(sample_build, tmp_path, monkeypatch):
    old = mp.build([("a", "b")], tmp_path)
    killed = subprocess.run([sys.executable, "-c", _KILLED_BUILD, sample_build[0], tmp_path, SMALL_BUDGET])
    assert killed.returncode == -signal.SIGKILL
    assert mp.open_graph(tmp_path).digest == old.digest
    old.verify()
    monkeypatch.setattr(ids, "EdgeListBuilder", None)
    assert mp.build(sample_build[0], tmp_path, memory=SMALL_BUDGET, overwrite=True).digest == sample_build[1]
    assert sorted(os.listdir(tmp_path)) == ["shards-b", "zarr.json"]


@pytest.mark.parametrize("change", ["input", "scratch file"])
def test_resume_detects_modified_files(tmp_path, monkeypatch, change):
    rows, store = make_random_rows(2000, N_ROWS, name=str), tmp_path / "graph"
    edges = write_parts(tmp_path / "edges", rows)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_writes(patch, 5)
        mp.build(edges, store, memory=SMALL_BUDGET, threads=1)
    if change == "input":
        rows[0], rows[1] = (rows[0][0], rows[1][1], rows[0][2]), (rows[1][0], rows[0][1], rows[1][2])
        write_parts(tmp_path / "edges", rows)
    else:
        (file,) = store.glob(".build/*/edges/0-0")
        file.write_bytes(file.read_bytes()[:-100] + bytes(100))
        with pytest.raises(mp.StoreError, match="missing or corrupt"):
            mp.build(edges, store, memory=SMALL_BUDGET)
    assert_same_edges(
        read_edge_weights(mp.build(edges, store, memory=SMALL_BUDGET)), compute_expected_edges(rows)
    )


def test_workers_write_the_same_bytes_as_one_thread(sample_build, tmp_path, client):
    options = {"memory": SMALL_BUDGET, "ordering": "cluster"}
    mp.build(sample_build[0], tmp_path / "local", threads=1, **options)
    mp.build(sample_build[0], tmp_path / "cluster", client=client, **options)
    assert snapshot_directory(tmp_path / "local") == snapshot_directory(tmp_path / "cluster")


def test_workers_build_from_s3_into_s3(sample_build, s3_url, client):
    import s3fs

    for file in Path(sample_build[0]).parent.iterdir():
        s3fs.S3FileSystem().put_file(str(file), f"{s3_url}/edges/{file.name}")
    graph = mp.build(f"{s3_url}/edges/*.csv", f"{s3_url}/graph", client=client, shards=2)
    assert_same_edges(read_edge_weights(graph), read_edge_weights(load_graph(sample_build[0])))
    assert not s3fs.S3FileSystem(use_listings_cache=False).exists(f"{s3_url}/graph/.build")


def test_worker_parse_error_names_line_and_removes_files(tmp_path, client):
    edges = write_parts(tmp_path / "edges", [("a", "b", 1)] * 5 + [("b", "c", -1)])
    with pytest.raises(mp.InputError, match=r"part-2\.csv.*line 3"):
        mp.build(edges, tmp_path / "graph", client=client)
    assert not (tmp_path / "graph").exists()


def test_path_inaccessible_to_workers_raises(tmp_path, client):
    runner = TaskRunner(ScratchStore(str(tmp_path)), BuildBudget(10**9, 0), client)
    with pytest.raises(mp.RunError, match="cannot see"):
        runner.check_workers(str(tmp_path), str(tmp_path / "elsewhere"))


def test_pipe_exceeding_budget_is_read_once(tmp_path):
    rows = make_random_rows(2000, N_ROWS, name=str)
    write_parts(tmp_path, rows, 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(
        target=pipe.write_bytes, args=[(tmp_path / "part-0.csv").read_bytes()], daemon=True
    ).start()
    assert_same_edges(
        read_edge_weights(mp.build(pipe, tmp_path / "graph", memory=SMALL_BUDGET)),
        compute_expected_edges(rows),
    )


def test_temporary_store_is_deleted_with_its_graph(sample_build):
    assert load_graph(sample_build[0]).path is None
    graph = load_graph(sample_build[0], memory=SMALL_BUDGET)
    path, digest = graph.path, graph.digest
    assert digest == sample_build[1]
    assert mp.open_graph(path).digest == digest
    del graph
    gc.collect()
    assert not os.path.exists(path)


def test_build_accepts_matrices_graphs_and_stores(tmp_path):
    dense = np.array([[0, 2, 0], [2, 0, 1], [0, 1, 0.0]])
    sp.save_npz(tmp_path / "matrix.npz", sp.csr_array(dense))
    first = mp.build(sp.coo_array(dense), tmp_path / "first")
    assert read_edge_weights(first) == {(0, 1): 2, (1, 0): 2, (1, 2): 1, (2, 1): 1}
    for source in (dense, tmp_path / "matrix.npz", load_graph(dense), first, tmp_path / "first"):
        assert mp.build(source, tmp_path / "copy", overwrite=True).digest == first.digest
    with pytest.raises(mp.InputError, match="built already"):
        load_graph(first, BuildOptions(directed=True))
    with pytest.raises(mp.InputError, match="could be a weight matrix or a list of edges"):
        load_graph(np.array([[0, 1], [2, 3]]))
