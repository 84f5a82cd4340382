"""Draw the benchmark pages' plots from their own tables, so that each figure is written down once."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGES = Path(__file__).parent.parent / "docs" / "benchmarks"


def read_table(page, column):
    """The rows, as dicts, of the first table on a page that has this column."""
    for block in (PAGES / page).read_text().split("\n\n"):
        lines = [[cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines()]
        if block.startswith("|") and column in lines[0]:
            return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]
    raise LookupError(f"{page} has no table with the column {column!r}.")


def draw_bars(file, title, unit, values, highlighted):
    """A bar for each of `values`, a dict of texts. Those named in `highlighted` stand out."""
    figure = Figure(figsize=(7, 0.9 + 0.35 * len(values)), layout="constrained")
    axes = figure.subplots()
    lengths = [float(text.replace(",", "").removeprefix("over ")) for text in values.values()]
    drawn = axes.barh(
        list(values), lengths, color=["#1f6fb2" if key in highlighted else "#aab2ba" for key in values]
    )
    axes.bar_label(drawn, values.values(), padding=3)
    axes.set(title=title, xlabel=unit, xlim=(0, 1.15 * max(lengths)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": file.stem}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=PAGES)
    directory = parser.parse_args().output_directory
    row = next(row for row in read_table("solver.md", "GraphBLAS ms") if row["graph"] == "knn:2e6:10")
    columns = {
        "scipy": "scipy ms",
        "GraphBLAS": "GraphBLAS ms",
        "measureprop": "ms",
        "streaming": "streaming ms",
    }
    values = {name: row[column] for name, column in columns.items()}
    draw_bars(
        directory / "iteration.svg",
        "One iteration: 2 million nodes, 10 classes",
        "ms",
        values,
        ["measureprop"],
    )

    rows = [row for row in read_table("solver.md", "our tol") if row["graph"] == "knn:3e5:10"]
    values = {f"{row['tool']} (accuracy {row['accuracy'] or 'unknown'})": row["s"] for row in rows}
    draw_bars(
        directory / "whole-call.svg",
        "The whole call: 300,000 nodes, 0.1% seeds",
        "s",
        values,
        list(values)[:1],
    )

    rows = [row for row in read_table("ordering.md", "ghost rows per node") if row["graph"] == "knn:2e6"]
    values = {row["order"]: row["ghost rows per node"] for row in rows if not row["order"].startswith("auto")}
    draw_bars(
        directory / "ghosts.svg", "Ghost rows: 2 million nodes, 16 shards", "per node", values, ["cluster"]
    )


if __name__ == "__main__":
    main()
