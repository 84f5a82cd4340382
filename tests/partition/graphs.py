"""A pure-Python reference for the edge policy, and readers that return a graph in the same form."""

import numpy as np


def compute_expected_edges(rows, directed=False, duplicates="max", self_loops="drop"):
    """``{(source, target): weight}`` of every stored edge."""
    listed = {}
    for a, b, weight in rows:
        if weight > 0 and (a != b or self_loops == "keep"):
            for pair in {(a, b)} if directed else {(a, b), (b, a)}:
                listed.setdefault(pair, []).append(weight)
    merge = {"max": max, "sum": sum, "mean": np.mean}[duplicates]
    return {pair: merge(weights) for pair, weights in listed.items()}


def read_all_ids(graph):
    return [id_ for k in range(graph.n_shards) for id_ in graph.read_ids(k).to_pylist()]


def read_ids_by_input_row(graph):
    rows = np.concatenate([graph.read_input_rows(k) for k in range(graph.n_shards)])
    return [id_ for _, id_ in sorted(zip(rows.tolist(), read_all_ids(graph), strict=True))]


def read_edge_weights(graph, transposed=False, ids=None):
    ids, edges = ids or read_all_ids(graph), {}
    for k in range(graph.n_shards):
        shard = graph.read_shard(k, transposed)
        rows = np.repeat(np.arange(shard.start, shard.stop), np.diff(shard.indptr))
        columns = np.concatenate([np.arange(shard.start, shard.stop), shard.ghosts])[shard.indices]
        weights = np.ones(len(rows)) if shard.weights is None else shard.weights.astype(float)
        for row, column, weight in zip(rows.tolist(), columns.tolist(), weights.tolist(), strict=True):
            edges[ids[row], ids[column]] = weight * graph.weight_scale
    assert len(edges) == graph.n_edges
    return edges


def assert_same_edges(actual, expected):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose([actual[pair] for pair in expected], list(expected.values()), rtol=1e-6)


def make_random_rows(n_nodes, n_rows, seed=0, name=int):
    """Return weighted rows with duplicates, reversed duplicates, self-loops and zero weights."""
    rng = np.random.default_rng(seed)
    endpoints = rng.integers(n_nodes, size=(n_rows, 2))
    endpoints[::7] = rng.permuted(endpoints[rng.integers(n_rows, size=len(endpoints[::7]))], axis=1)
    endpoints[::31, 1] = endpoints[::31, 0]
    weights = np.round(rng.random(n_rows), 2)
    return [
        (name(a), name(b), weight)
        for (a, b), weight in zip(endpoints.tolist(), weights.tolist(), strict=True)
    ]


def write_parts(directory, rows, n_parts=3):
    """Write CSV parts, and return their glob."""
    directory.mkdir(exist_ok=True)
    size = -(-len(rows) // n_parts)
    for part in range(n_parts):
        lines = [",".join(map(str, row)) for row in rows[part * size : (part + 1) * size]]
        header = ",".join(["source", "target", "weight"][: len(rows[0])])
        (directory / f"part-{part}.csv").write_text("\n".join([header, *lines, ""]))
    return str(directory / "*.csv")


def snapshot_directory(directory):
    """Every file's bytes, by relative path."""
    return {
        str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*") if file.is_file()
    }
