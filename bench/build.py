"""Time building and reading stored graphs.

    python -m bench.build text [--nodes 6e5]     a CSV file with text ids to CSR, against pandas
    python -m bench.build scale [--nodes 1e7] [--ids text] [--memory 20GiB] [--workers 2]
    python -m bench.build read [--nodes 1e7]     reading shards and looking up ids in that store
    python -m bench.build typed [--nodes 1e7] [--ids text]     a build with node types, against one without

Inputs come from `bench.generate`, and stay in ``--directory`` with the store, for the next run.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import measureprop as mp
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes
from bench.generate import generate_graph
from bench.graphs import CACHE
from measureprop.core.limits import format_bytes
from measureprop.core.progress import collect_phase_times
from measureprop.partition.options import BuildOptions
from measureprop.problem.graph_source import load_graph

NODE_TYPES = ("account", "device", "card")


def generate_inputs(args, file_format, ids):
    """The directory of a generated graph. Another process makes it, so it adds nothing to this one's peak."""
    directory = args.directory / f"generated-{int(args.nodes)}-{ids}-{file_format}"
    if not (directory / "seeds.csv").exists():
        shutil.rmtree(directory, ignore_errors=True)
        arguments = directory, int(args.nodes), file_format, ids == "text"
        process = multiprocessing.get_context("spawn").Process(target=generate_graph, args=arguments)
        process.start()
        process.join()
    return directory


def time_text_build(args):
    import pandas as pd
    import scipy.sparse as sp

    files = sorted((generate_inputs(args, "csv", "text") / "edges").iterdir())

    def factorize_ids():
        frame = pd.concat([pd.read_csv(file, dtype={"source": str, "target": str}) for file in files])
        codes, ids = pd.factorize(pd.concat([frame["source"], frame["target"]]))
        return codes.reshape(2, -1), frame["weight"].to_numpy(), len(ids)

    def build_with_scipy():
        endpoints, weights, n = factorize_ids()
        matrix = sp.csr_array((weights, tuple(endpoints)), shape=(n, n))
        return matrix.maximum(matrix.T)

    own_seconds, graph = measure_best_time(lambda: load_graph(files, BuildOptions(ordering="none")))
    peer_seconds, matrix = measure_best_time(build_with_scipy)
    assert (graph.n_nodes, graph.n_edges) == (matrix.shape[0], matrix.nnz)
    assert np.isclose(graph.read_shard(0).weights.sum(dtype=float) * graph.weight_scale, matrix.sum())
    print_header(f"{graph.report['edges_read']:,} rows, {graph.n_nodes:,} text ids", "seconds", "ratio")
    for name, seconds in {
        "measureprop: read, number, symmetric CSR, components": own_seconds,
        "pandas: read and factorise only": measure_best_time(factorize_ids)[0],
        "pandas and scipy: symmetric CSR": peer_seconds,
    }.items():
        print_row([name, seconds, seconds / own_seconds])


def measure_disk_bytes(directory):
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.stat(os.path.join(parent, name)).st_size
    return total


@contextlib.contextmanager
def watch_disk(directory):
    """Yield a list to which the directory's size in bytes is appended every 0.5 s."""
    sizes, stop = [], threading.Event()

    def sample_sizes():
        while not stop.wait(0.5):
            sizes.append(measure_disk_bytes(directory))

    (watcher := threading.Thread(target=sample_sizes)).start()
    try:
        yield sizes
    finally:
        stop.set()
        watcher.join()
        sizes.append(measure_disk_bytes(directory))


def time_external_build(args):
    directory = generate_inputs(args, "parquet", args.ids)
    shutil.rmtree(store := directory / "graph.zarr", ignore_errors=True)
    with contextlib.ExitStack() as stack:
        client = None
        if args.workers:
            from distributed import Client

            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            client = stack.enter_context(Client(n_workers=args.workers, threads_per_worker=1, **local))
        sizes, seconds = (
            stack.enter_context(watch_disk(directory)),
            stack.enter_context(collect_phase_times()),
        )
        start_time = time.perf_counter()
        graph = mp.build(
            directory / "edges", store, memory=args.memory, client=client, ordering=args.ordering
        )
        seconds["total"] = time.perf_counter() - start_time
        peaks = [read_memory_bytes(), *(client.run(read_memory_bytes).values() if client else [])]
    graph.verify()
    assert (graph.n_nodes, graph.n_edges) == (int(args.nodes), 2 * graph.report["edges_read"])
    print_header(f"{graph.n_nodes:,} nodes, {graph.n_edges:,} stored edges", "")
    for name, phase_seconds in seconds.items():
        print_row([f"{name}, s", phase_seconds])
    print_row(["processor time of this process, s", sum(psutil.Process().cpu_times()[:2])])
    print_row(["peak memory of each process", ", ".join(map(format_bytes, peaks))])
    print_row(["peak disk, input included", format_bytes(max(sizes))])
    print_row(
        [
            "input; store",
            f"{format_bytes(measure_disk_bytes(directory / 'edges'))}; {format_bytes(graph.size_bytes)}",
        ]
    )
    print_row(["ordering; shards", f"{graph.report['ordering']}; {graph.n_shards}"])
    print_row(["ghosts per node", float(graph.ghost_counts.sum() / graph.n_nodes)])


def write_relations(edge_directory, directory, has_text_ids):
    """Write the edges as one input per pair of types, with typed ids and with globally unique ones.

    Node ``v`` has type ``v % 3`` and typed id ``v // 3``, so every id occurs in every type.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    def format_ids(ids):
        return pc.binary_join_element_wise("n", pa.array(ids).cast(pa.string()), "") if has_text_ids else ids

    n_types = len(NODE_TYPES)
    for file in sorted(edge_directory.iterdir()):
        sources, targets, weights = (column.to_numpy() for column in pq.read_table(file).columns)
        for source_type, target_type in np.ndindex(n_types, n_types):
            mask = (sources % n_types == source_type) & (targets % n_types == target_type)
            for name, divisor in ("untyped", 1), ("typed", n_types):
                endpoints = [format_ids(ids[mask] // divisor) for ids in (sources, targets)]
                relation = directory / name / f"{NODE_TYPES[source_type]},{NODE_TYPES[target_type]}"
                relation.mkdir(parents=True, exist_ok=True)
                table = pa.table([*endpoints, weights[mask]], ["source", "target", "weight"])
                pq.write_table(table, relation / file.name)
    (directory / "complete").touch()


def measure_build(inputs, store, **options):
    """Return the seconds, processor seconds and peak memory of a build, and the graph's sizes."""
    shutil.rmtree(store, ignore_errors=True)
    start_times = time.perf_counter(), time.process_time()
    graph = mp.build(inputs, store, **options)
    costs = time.perf_counter() - start_times[0], time.process_time() - start_times[1], read_memory_bytes()
    graph.verify()
    shutil.rmtree(store)
    return costs, (graph.n_nodes, graph.n_edges, graph.report["components"])


def compare_typed_build(args):
    source = generate_inputs(args, "parquet", "integer")
    directory, costs, sizes = source / f"relations-{args.ids}", {"untyped": [], "typed": []}, set()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        if not (directory / "complete").exists():
            pool.submit(write_relations, source / "edges", directory, args.ids == "text").result()
        for name in [*costs] * args.repeats:
            inputs = sorted((directory / name).iterdir())
            node_types = [path.name for path in inputs] if name == "typed" else None
            options = {"node_types": node_types, "memory": args.memory, "ordering": args.ordering}
            cost, size = pool.submit(measure_build, inputs, directory / "graph.zarr", **options).result()
            costs[name].append(cost)
            sizes.add(size)
    assert len(sizes) == 1
    print_header("{:,} nodes, {:,} stored edges".format(*sizes.pop()), *costs, "ratio")
    for column, title in enumerate(("seconds", "processor seconds", "peak memory, MB")):
        untyped, typed = (np.array(runs)[:, column] / (1e6 if column == 2 else 1) for runs in costs.values())
        cells = [f"{np.median(runs):.4g} ({runs.min():.4g} to {runs.max():.4g})" for runs in (untyped, typed)]
        print_row([title, *cells, float(np.median(typed) / np.median(untyped))])


def time_store_reads(args):
    import pyarrow.csv

    directory = generate_inputs(args, "parquet", args.ids)
    graph = mp.open_graph(directory / "graph.zarr")

    def get_arrays(shard):
        return shard.indptr, shard.indices, shard.weights

    def scan_shards(get_shard):
        return sum(
            int(array.view(np.uint32).max())
            for k in range(graph.n_shards)
            for array in get_arrays(get_shard(k))
        )

    first, later = (
        measure_best_time(lambda: scan_shards(graph.read_shard), repeats)[0] for repeats in (1, 3)
    )
    copies = [graph.read_shard(k) for k in range(graph.n_shards)]
    copies = [type(s)(s.start, s.stop, *map(np.array, get_arrays(s)), s.ghosts) for s in copies]
    size_bytes = sum(array.nbytes for shard in copies for array in get_arrays(shard))
    print_header(f"{format_bytes(size_bytes)} of edges, one thread", "seconds", "GB/s")
    for name, seconds in {
        "scan copies in memory": measure_best_time(lambda: scan_shards(copies.__getitem__))[0],
        "read, check and scan, the first time": first,
        "read and scan, later": later,
    }.items():
        print_row([name, seconds, size_bytes / seconds / 1e9])
    seeds = pyarrow.csv.read_csv(directory / "seeds.csv")["id"].combine_chunks()
    seconds, nodes = measure_best_time(lambda: graph.lookup_nodes(seeds))
    assert nodes.min() >= 0
    print_row([f"look up {len(seeds):,} ids", seconds, ""])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("text", "scale", "read", "typed"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--nodes", type=float)
    parser.add_argument("--ids", choices=("integer", "text"), default="integer")
    parser.add_argument("--memory", default="20GiB")
    parser.add_argument("--ordering", default="auto")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--directory", type=Path, default=CACHE)
    args = parser.parse_args()
    args.nodes = args.nodes or (6e5 if args.benchmark == "text" else 1e7)
    benchmarks = {
        "text": time_text_build,
        "scale": time_external_build,
        "read": time_store_reads,
        "typed": compare_typed_build,
    }
    benchmarks[args.benchmark](args)


if __name__ == "__main__":
    main()
