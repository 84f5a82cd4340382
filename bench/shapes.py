"""What `label` spends outside the solver and the ordering, beside pandas, on files of many shapes."""

import argparse
import compileall
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

import measureprop
from bench import graphs
from bench.common import measure_best_time, print_header, print_row
from measureprop.core.arrow import get_text_bytes

PANDAS = """
import sys, pandas as pd
edges, seeds, output = sys.argv[1:]
read = pd.read_parquet if "parquet" in edges else pd.read_table if "tsv" in edges else pd.read_csv
edges, seeds = read(edges), pd.read_csv(seeds)
ends, ids = pd.factorize(pd.concat([edges.source, edges.target]))
rows = ids.get_indexer(seeds.id)
pd.DataFrame({"id": ids, "label": 0}).to_csv(output, index=False)
"""


class Shape(NamedTuple):
    prefix: str = "user_"
    suffix: str = ".csv"
    quote: str = ""
    both_ways: bool = False
    seed_fraction: float = 0.001
    flags: tuple[str, ...] = ()


SHAPES = {
    "text ids": Shape(),
    "integer ids": Shape(prefix=""),
    "URLs": Shape(prefix="https://www.example.org/catalogue/articles/2024/item?page="),
    "gzip": Shape(suffix=".csv.gz"),
    "TSV": Shape(suffix=".tsv"),
    "Parquet": Shape(suffix=".parquet"),
    "quoted": Shape(prefix="Doe, J. ", quote='"'),
    "both directions": Shape(both_ways=True),
    "half are seeds": Shape(seed_fraction=0.5),
    "top 3": Shape(flags=("--top-k", "3")),
}


def write_shape_files(name, n):
    """The edges and the seeds of a shape, in shuffled rows. They are written once."""
    shape, directory = SHAPES[name], graphs.CACHE / "shapes" / f"{name} {n}"
    edges, seeds = directory / f"edges{shape.suffix}", directory / "seeds.csv"
    if not seeds.exists():
        directory.mkdir(parents=True, exist_ok=True)
        (matrix, truth), rng = graphs.make_knn_graph(n, 7), np.random.default_rng(0)
        listed = matrix.tocoo() if shape.both_ways else sp.triu(matrix, format="coo")
        ids = pc.binary_join_element_wise(shape.prefix, pa.array(np.arange(n)).cast(pa.string()), "")
        cells = pc.binary_join_element_wise(shape.quote, ids, shape.quote, "")
        order = rng.permutation(listed.nnz)
        columns = [cells.take(listed.row[order]), cells.take(listed.col[order]), pa.array(listed.data[order])]
        _write_table(edges, pa.table(columns, ["source", "target", "weight"]))
        rows = rng.choice(n, int(n * shape.seed_fraction), replace=False)
        _write_table(seeds, pa.table([cells.take(rows), pa.array(truth[rows])], ["id", "label"]))
    return edges, seeds


def _write_table(path, table):
    if path.suffix == ".parquet":
        pq.write_table(table, path)
        return
    separator = "\t" if path.suffix == ".tsv" else ","
    lines = pc.binary_join_element_wise(*(column.chunk(0).cast(pa.string()) for column in table), separator)
    text = f"{separator.join(table.column_names)}\n".encode()
    text += get_text_bytes(pc.binary_join_element_wise(lines, "", "\n")).to_pybytes()
    path.write_bytes(pa.Codec("gzip", 3).compress(text) if path.suffix == ".gz" else text)


def compile_bytecode():
    """Do what installing the package does. A checkout may be compiled at every start otherwise."""
    compileall.compile_dir(Path(measureprop.__file__).parent, quiet=1)


def time_pandas_process(edges, seeds, output):
    """A process that reads the files, numbers the ids and writes one label for each."""
    command = [sys.executable, "-c", PANDAS, edges, seeds, output]
    return measure_best_time(lambda: subprocess.run(command, check=True), 1)[0]


def time_label_process(edges, seeds, flags, out):
    """The whole process, less its solve and its ordering. The solve is cut short, to save time."""
    command = [sys.executable, "-m", "measureprop", "label", edges, "--seeds", seeds, "--max-iter", "5"]
    command += [*flags, "-o", out / "ours.csv", "--summary", out / "summary.json"]
    total_seconds, process = measure_best_time(
        lambda: subprocess.run(command, capture_output=True, text=True), 1
    )
    if process.returncode not in (0, 3):
        sys.exit(process.stderr)
    phases = json.loads((out / "summary.json").read_text())["seconds"]
    return total_seconds - phases["solve"] - phases["order"], phases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--nodes", type=int, default=500_000)
    parser.add_argument("--prepare", action="store_true", help="Cache the inputs and compile the kernels.")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    compile_bytecode()
    shown = ("read edges", "check", "seeds", "decide", "write")
    print_header("shape", "ours", "pandas", "pandas ÷ ours", *shown)
    with tempfile.TemporaryDirectory() as out:
        for name in args.shapes:
            edges, seeds = write_shape_files(name, args.nodes)
            time_label = functools.partial(time_label_process, edges, seeds, SHAPES[name].flags, Path(out))
            if args.prepare:
                time_label()
                continue
            repeats = [
                (time_label(), time_pandas_process(edges, seeds, f"{out}/peer.csv"))
                for _ in range(args.repeats)
            ]
            (seconds, phases), peer_seconds = map(min, zip(*repeats, strict=True))
            print_row(
                [
                    name,
                    seconds,
                    peer_seconds,
                    peer_seconds / seconds,
                    *(f"{phases[phase]:.2f}" for phase in shown),
                ]
            )


if __name__ == "__main__":
    main()
