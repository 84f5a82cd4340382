"""Time appending 1% new edges to a store, beside a build from all the files.

    python -m bench.append [--nodes 1e6 1e7] [--ids text] [--repeats 3]

The new edges of a `bench.generate` graph are all the edges of one node in 2,000, which are thus new nodes,
and random other edges. The two stores are checked to have the same ids and weighted edges.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

import measureprop as mp
from bench.build import generate_inputs
from bench.common import get_processor_name, print_header, print_row
from bench.generate import TEXT_PREFIX
from bench.graphs import CACHE
from measureprop.partition.ghosts import compute_global_columns

NEW_NODE_PERIOD = 2000
RANDOM_FRACTION = 0.009


def convert_to_integers(ids):
    if not pa.types.is_integer(ids.type):
        ids = pc.utf8_slice_codeunits(ids, len(TEXT_PREFIX)).cast(pa.int64())
    return np.asarray(ids).astype(np.uint64)


def split_edges(directory):
    """Write the old edges, and the new ones. Return their directory and their file."""
    old_directory, new_file, new_tables = directory / "old-edges", directory / "new-edges.parquet", []
    if not new_file.exists():
        old_directory.mkdir(exist_ok=True)
        for index, file in enumerate(sorted((directory / "edges").iterdir())):
            table = pyarrow.parquet.read_table(file)
            is_new = np.random.default_rng(index).random(len(table)) < RANDOM_FRACTION
            for column in ("source", "target"):
                is_new |= convert_to_integers(table[column]) % NEW_NODE_PERIOD == 0
            pyarrow.parquet.write_table(
                table.filter(~is_new), old_directory / file.name, use_dictionary=False
            )
            new_tables.append(table.filter(is_new))
        pyarrow.parquet.write_table(pa.concat_tables(new_tables), new_file)
    return old_directory, new_file


def compute_checksum(graph):
    """Return a hash of the ids and the weighted edges that is independent of their order."""
    ids = np.concatenate([convert_to_integers(graph.read_ids(k)) for k in range(graph.n_shards)])
    checksum = int((ids * ids).sum())
    for shard in map(graph.read_shard, range(graph.n_shards)):
        sources = np.repeat(ids[shard.start : shard.stop], np.diff(shard.indptr))
        weights = (shard.weights * np.float32(graph.weight_scale)).astype(np.float32).view(np.uint32)
        keys = (sources << np.uint64(32) | ids[compute_global_columns(shard)]) * np.uint64(0x9E3779B97F4A7C15)
        checksum += int(((keys ^ keys >> np.uint64(29)) * weights).sum())
    return checksum % 2**64


def time_build(source, store, memory):
    """Return the wall-clock seconds, the processor seconds and the graph."""
    shutil.rmtree(store, ignore_errors=True)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    graph = mp.build(source, store, memory=memory)
    return time.perf_counter() - wall_start, time.process_time() - cpu_start, graph


def time_append(args):
    directory = generate_inputs(args, "parquet", args.ids)
    old_edges, new_edges = split_edges(directory)
    old = time_build(old_edges, directory / "old.zarr", args.memory)[2]
    sources = {"full.zarr": [old_edges, new_edges], "appended.zarr": [old, new_edges]}
    runs = [
        [time_build(source, directory / name, args.memory) for name, source in sources.items()]
        for _ in range(args.repeats)
    ]
    (full_wall, full_cpu, full), (wall, cpu, appended) = (
        min(times, key=lambda run: run[0]) for times in zip(*runs, strict=True)
    )
    appended.verify()
    assert compute_checksum(appended) == compute_checksum(full)
    counts, ghosts = appended.report["appended"], [g.ghost_counts.sum() / g.n_nodes for g in (full, appended)]
    times = [full_wall, wall, wall / full_wall, cpu / full_cpu]
    print_row(
        [full.n_nodes, counts["edges_added"], counts["nodes_added"], *times, "{:.3f}; {:.3f}".format(*ghosts)]
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=float, nargs="+", default=[1e6, 1e7])
    parser.add_argument("--ids", choices=("integer", "text"), default="integer")
    parser.add_argument("--memory", default="20GiB")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--directory", type=Path, default=CACHE)
    args = parser.parse_args()
    print(f"Processor: {get_processor_name()}\n")
    print_header(
        "nodes",
        "new edges",
        "new nodes",
        "full build, s",
        "append, s",
        "ratio",
        "ratio of CPU time",
        "ghosts per node: full; appended",
    )
    for n_nodes in args.nodes:
        time_append(argparse.Namespace(**vars(args) | {"nodes": n_nodes}))


if __name__ == "__main__":
    main()
