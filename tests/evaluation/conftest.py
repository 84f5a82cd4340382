"""One noisy_case graph of three unequal communities, with two small components that no seed reaches."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main

CLASS_NAMES = np.array(["<script>alert(1)</script>", "=1+1", '$ü\\x$ & "q"'])


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    generator, directory = np.random.default_rng(0), tmp_path_factory.mktemp("evaluation")
    y = np.repeat([0, 1, 2, 0], [150, 90, 60, 7])
    adjacency = np.triu(generator.random((307, 307)) < np.where(y[:, None] == y, 0.08, 0.012), 1)
    adjacency |= np.eye(307, k=1, dtype=bool)
    adjacency[:, 300:] = False
    adjacency[[300, 301, 302, 303, 305], [304, 304, 304, 304, 306]] = True
    upper = sp.coo_array(adjacency * generator.integers(1, 5, adjacency.shape))
    truth = {f"n{i}": str(CLASS_NAMES[class_index]) for i, class_index in enumerate(y)}
    seeds = {f"n{i}": truth[f"n{i}"] for i in range(0, 300, 6)}
    edges = zip(upper.row, upper.col, upper.data, strict=True)
    (directory / "edges.csv").write_text(
        "source,target,weight\n" + "".join(f"n{a},n{b},{w}\n" for a, b, w in edges)
    )
    for name, labels in (("seeds", seeds), ("truth", truth)):
        rows = "".join(f"{id_}\t{label}\n" for id_, label in labels.items())
        (directory / f"{name}.tsv").write_text("id\tlabel\n" + rows, encoding="utf-8")
    result = mp.propagate(directory / "edges.csv", seeds, shards=4, run_dir=directory / "run")
    return SimpleNamespace(
        directory=directory,
        matrix=sp.csr_array(upper + upper.T),
        y=y,
        truth=truth,
        seeds=seeds,
        result=result,
    )


@pytest.fixture
def run_cli(case, monkeypatch):
    """Run a command in the case's directory, and check its exit code."""
    monkeypatch.chdir(case.directory)

    def run_command(*arguments, code=0):
        outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        return outcome

    return run_command
