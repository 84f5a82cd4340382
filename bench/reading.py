"""Reading edges and seeds, and writing results, beside pyarrow and pandas on the same data."""

import argparse
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bench.common import measure_best_time, print_header, print_row
from measureprop.io.readers.edges import create_edge_readers
from measureprop.io.readers.seeds import read_seeds
from measureprop.io.writers.output import write_table

# Each form: the separator, the id prefix and suffix, and the decimal mark of the weights.
FORMS = {
    "integer ids": (",", "", "", None),
    "text ids, weights": (",", "user_", "", "."),
    "spaces": (" ", "", "", None),
    "quoted ids": (",", '"user_', '"', None),
    "semicolons, decimal commas": (";", "", "", ","),
}
# Each converts the file with text ids and weights to another encoding or layout.
SAVED_FORMS = {
    "a comment after each row": lambda data: data.replace(b"\n", b"\n# a note\n"),
    "a blank line after each row": lambda data: data.replace(b"\n", b"\n\n"),
    "padded cells": lambda data: data.replace(b",", b" , "),
    "runs of spaces": lambda data: data.replace(b",", b"    "),
    "bare CR": lambda data: data.replace(b"\n", b"\r"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "UTF-8 with accents": lambda data: data.replace(b"user", "usér".encode()),
    "Windows-1252": lambda data: data.replace(b"user", "usér".encode("cp1252")),
}


def write_edge_file(directory: Path, form: str, n_edges: int) -> Path:
    """Random edges in one of `FORMS`, written once."""
    path = directory / f"{form} {n_edges}.csv"
    if not path.exists():
        separator, before, after, mark = FORMS[form]
        rng = np.random.default_rng(0)
        endpoints = [pa.array(end).cast(pa.string()) for end in rng.integers(n_edges // 5, size=(2, n_edges))]
        columns = [pc.binary_join_element_wise(before, end, after, "") for end in endpoints]
        if mark:
            columns.append(
                pc.replace_substring(pa.array(rng.random(n_edges).round(4)).cast(pa.string()), ".", mark)
            )
        lines = pc.binary_join_element_wise(*columns, separator).to_pylist()
        path.write_text(
            "\n".join([separator.join(["source", "target", "weight"][: len(columns)]), *lines, ""])
        )
    return path


def read_edges(path: Path) -> int:
    """Count a file's edges through the reader."""
    return sum(len(batch.source) for part in create_edge_readers(path) for batch in part.iter_batches())


def read_with_arrow(path: Path, form: str) -> int:
    """Count them with Arrow's streaming reader, told the layout and checking nothing."""
    separator, _, _, mark = FORMS[form]
    types = csv.ConvertOptions(
        column_types=dict.fromkeys(["source", "target"], pa.string()), decimal_point=mark or "."
    )
    return sum(map(len, csv.open_csv(path, None, csv.ParseOptions(delimiter=separator), types)))


def make_result_batch(n_rows: int) -> pa.RecordBatch:
    """Rows like a result's."""
    rng = np.random.default_rng(0)

    def draw_column(*values: str) -> pa.Array:
        return pa.DictionaryArray.from_arrays(
            rng.integers(len(values), size=n_rows, dtype=np.int32), list(values)
        )

    score, margin = rng.random((2, n_rows), np.float32)
    ids = pc.binary_join_element_wise("user", pa.array(np.arange(n_rows)).cast(pa.string()), "_")
    columns = [ids, draw_column("cat", "dog", "bird"), score, margin, draw_column("seed", "inferred")]
    return pa.record_batch(columns, names=["id", "label", "score", "margin", "status"])


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=5_000_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a directory in which to keep the generated files")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    def compare_calls(
        job: str, own_call: Callable[[], object], peer: str, peer_call: Callable[[], object]
    ) -> None:
        (seconds, actual), (peer_seconds, expected) = (
            measure_best_time(own_call, args.repeats),
            measure_best_time(peer_call, args.repeats),
        )
        assert actual == expected, job
        print_row([job, seconds, peer, peer_seconds])

    with tempfile.TemporaryDirectory() as temporary:
        directory = args.scratch or Path(temporary)
        print_header("job", "seconds", "beside", "its seconds")
        for form in FORMS:
            path = write_edge_file(directory, form, args.edges)
            own_call, peer_call = (
                (lambda p=path: read_edges(p)),
                (lambda p=path, f=form: read_with_arrow(p, f)),
            )
            compare_calls(f"read {args.edges:,} edges: {form}", own_call, "pyarrow", peer_call)
        clean, saved = write_edge_file(directory, "text ids, weights", args.edges), directory / "saved.csv"
        for form, save in SAVED_FORMS.items():
            saved.write_bytes(save(clean.read_bytes()))
            job = f"read {args.edges:,} edges: {form}"
            compare_calls(job, lambda: read_edges(saved), "the clean file", lambda: read_edges(clean))
        seeds = {node: node % 10 for node in range(args.rows)}
        compare_calls(
            f"read a dict of {args.rows:,} seeds",
            lambda: len(read_seeds(seeds).ids),
            "pandas",
            lambda: len(pd.Series(seeds).factorize()[0]),
        )
        batch = make_result_batch(args.rows)
        frame, text, parquet = batch.to_pandas(), directory / "out.csv", directory / "out.parquet"
        compare_calls(
            f"write {args.rows:,} rows: CSV",
            lambda: write_table([batch], text),
            "pandas",
            lambda: frame.to_csv(text, index=False),
        )
        compare_calls(
            f"write {args.rows:,} rows: Parquet",
            lambda: write_table([batch], parquet),
            "pandas",
            lambda: frame.to_parquet(parquet),
        )


if __name__ == "__main__":
    main()
