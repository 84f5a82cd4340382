"""Iterations to the default bound with the multigrid preconditioner, and the size of its hierarchy.

    python -m bench.convergence knn:1e5:10 power_law:1e5:10 generated:1e5 grid:9e4:4 cora --data DIRECTORY

``generated:NODES`` is the store of `bench.generate`, with its own seeds.
Other names are those of `bench.graphs`.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp

import measureprop as mp
from bench import graphs
from bench.common import print_header, print_row
from bench.generate import generate_graph
from measureprop.api.prepare import prepare_problem
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.methods.solver import run_solver


def make_grid(n, n_classes):
    """A square lattice with unit weights, whose classes are vertical stripes."""
    side = round(n**0.5)
    path = sp.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
    return sp.csr_matrix(sp.kronsum(path, path)), np.arange(side**2) % side * n_classes // side


def load_inputs(name, seeding, data, directory):
    kind, *sizes = name.split(":")
    if kind == "generated":
        generate_graph(directory, int(float(sizes[0])))
        return mp.build(directory / "edges", directory / "graph.zarr"), directory / "seeds.csv"
    matrix, truth = (
        make_grid(*map(int, map(float, sizes))) if kind == "grid" else graphs.load_named_graph(name, data)
    )
    return matrix, graphs.get_seed_labels(truth, graphs.draw_seeds(truth, seeding))


def count_iterations(problem):
    """Return the iterations of one solve with all seeds, and the coarse levels that it used."""
    engine = Engine(problem.graph, problem.seeds, LocalExecutor(problem.graph))
    progress = run_solver(engine, problem.method, 10_000)
    assert progress.converged
    return len(progress.history), engine.coarse_levels


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--data", help="the directory of the real graphs")
    parser.add_argument("--seeds", default="0.1%")
    parser.add_argument("--method", default="measure")
    parser.add_argument("--compare", action="store_true", help="also solve without the preconditioner")
    args = parser.parse_args()
    columns = ["graph", "nodes", "levels", "coarse edges ÷ edges", "iterations", "without multigrid"]
    print_header(*columns[: None if args.compare else -1])
    for name in args.graphs:
        with tempfile.TemporaryDirectory() as directory:
            problem = prepare_problem(*load_inputs(name, args.seeds, args.data, Path(directory)), args.method)
            iteration_count, levels = count_iterations(problem)
            edge_ratio = sum(level.n_edges for level in levels) / problem.graph.n_edges
            row = [name, problem.graph.n_nodes, len(levels), round(edge_ratio, 2), iteration_count]
            if args.compare:
                with mock.patch("measureprop.methods.acceleration.multigrid.load_hierarchy", return_value=[]):
                    row.append(count_iterations(problem)[0])
            print_row(row)


if __name__ == "__main__":
    main()
