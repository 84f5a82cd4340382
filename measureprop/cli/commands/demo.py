"""``measureprop demo``."""

from pathlib import Path

import click

from measureprop.cli.console import log_to_console
from measureprop.cli.output import ResultWriter, write_rows
from measureprop.core.errors import InputError

_SEEDS_PER_CLASS = 5
_FILE_NAMES = ("edges.csv", "seeds.csv", "labels.csv")
_ABOUT_TEXT = (
    "Made by `measureprop demo` from scikit-learn's copy of the handwritten digits of Alpaydin and Kaynak.\n"
)


@click.command("demo", short_help="Label handwritten digits, and write example files.")
@click.argument("directory", default="measureprop-demo", type=click.Path(file_okay=False, path_type=Path))
def command(directory: Path) -> None:
    """Label scikit-learn's 1,797 handwritten digits from five examples of each.

    It writes example edge, seed and label files to DIRECTORY [default: measureprop-demo].
    """
    import numpy as np
    import pyarrow as pa
    import scipy.sparse as sp
    from sklearn.datasets import load_digits

    from measureprop.api.propagate import propagate
    from measureprop.neighbors.graphs import neighbor_graph

    edge_path, seed_path, label_path = (directory / name for name in _FILE_NAMES)
    about_path = directory / "ABOUT.txt"
    is_demo = about_path.is_file() and about_path.read_bytes() == _ABOUT_TEXT.encode()
    if not is_demo and any(path.exists() for path in (edge_path, seed_path, label_path, about_path)):
        raise InputError(f"{directory} has files that the demo did not write. Choose another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    about_path.write_bytes(_ABOUT_TEXT.encode())

    click.echo("A first run also compiles its kernels, which later runs reuse.", err=True)
    images, digits = load_digits(return_X_y=True)
    ids = np.array([f"image{row}" for row in range(len(digits))])
    rng = np.random.default_rng(0)
    seed_rows = np.concatenate(
        [rng.choice(np.flatnonzero(digits == d), _SEEDS_PER_CLASS, False) for d in range(10)]
    )
    with log_to_console():
        graph = sp.triu(neighbor_graph(images), format="coo")
        edges = {"source": ids[graph.row], "target": ids[graph.col], "weight": graph.data}
        write_rows(pa.table(edges), str(edge_path))
        write_rows(pa.table({"id": ids[seed_rows], "label": digits[seed_rows]}), str(seed_path))
        click.echo(f"measureprop label {edge_path} --seeds {seed_path} -o {label_path}\n")
        result = propagate(edge_path, seed_path)
        ResultWriter(str(label_path)).write_result(result, quiet=False)

    truth = dict(zip(ids, digits.astype(str), strict=True))
    is_held_out = result.status != "seed"
    is_correct = result.labels[is_held_out] == [truth[id_] for id_ in result.ids[is_held_out]]
    accuracy = f"{is_correct.mean():.1%} of {len(is_correct):,} images"
    click.echo(f"\nHeld-out accuracy: {accuracy}, from {len(seed_rows)} seeds.")
