"""The small job that `bench.faults` disturbs: a build, a solve with checkpoints, and a label file."""

import logging
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from distributed import Client

import measureprop as mp
from measureprop.io.storage import files
from measureprop.io.storage.arrays import compute_digest
from measureprop.io.storage.manifest import read_store_kind

SOCKET_VARIABLE = "MEASUREPROP_BENCH_FAULT_SOCKET"
NODE_COUNT, VARIANT_COUNT = 600, 4

_BUILD_OPTIONS = {"shards": 3, "memory": "1GB", "ordering": "rcm"}
_SOLVE_OPTIONS = {"tol": 0.01, "mu": 0.008, "nu": 0.05, "rule": "mass"}


@dataclass(frozen=True)
class JobPaths:
    """The input and the outputs of one job. `variant` selects its seeds."""

    edges: str
    graph: str
    run_dir: str
    output: str
    variant: int


def write_edges(directory: str) -> str:
    """Write a weighted ring with short chords and text ids, and return its path."""
    rng, path = np.random.default_rng(0), Path(directory, "edges.csv")
    sources = np.repeat(np.arange(NODE_COUNT), 4)
    targets = (sources + rng.integers(1, 30, len(sources))) % NODE_COUNT
    rows = zip(sources, targets, rng.uniform(0.1, 1, len(sources)), strict=True)
    path.write_text("source,target,weight\n" + "".join(f"n{a},n{b},{weight:.3f}\n" for a, b, weight in rows))
    return str(path)


def make_seeds(variant: int) -> dict[str, str]:
    return {
        f"n{node}": "abc"[(3 * node // NODE_COUNT + variant) % 3] for node in range(variant, NODE_COUNT, 3)
    }


def compute_outcome_digest(result: mp.Result, output: str) -> str:
    """Return a digest of the graph, the distributions, every iteration's bound and the label file."""
    bounds = np.array([record["bound"] for record in result.history])
    return compute_digest(result.graph.digest.encode(), result.distributions, bounds, files.read_file(output))


def compute_reference(edges: str, directory: str, variant: int) -> str:
    """Run the job in this process, with no cluster and no checkpoints, and return its outcome's digest."""
    # An exceeded budget selects the external build, as a cluster does. Its result is independent of both.
    options = _BUILD_OPTIONS | {"memory": "100kB"}
    logging.getLogger("measureprop").setLevel(logging.ERROR)
    graph = mp.build(edges, f"{directory}/graph", threads=1, overwrite=True, **options)
    result = mp.propagate(graph, make_seeds(variant), threads=1, **_SOLVE_OPTIONS)
    result.write(output := f"{directory}/reference-{variant}.csv")
    return compute_outcome_digest(result, output)


def run_attempt(paths: JobPaths, is_submitted: bool, scheduler_file: str, connection: Connection) -> None:
    """Finish the job. Send ``("done", digest)``, ``("error", message)`` or ``("crash", text)``."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with Client(scheduler_file=scheduler_file) as client:
            if read_store_kind(paths.graph) != "graph":
                mp.build(paths.edges, paths.graph, client=client, **_BUILD_OPTIONS)
            arguments = paths.graph, make_seeds(paths.variant)
            options = _SOLVE_OPTIONS | {"client": client, "run_dir": paths.run_dir}
            if is_submitted:
                result = mp.submit(*arguments, output=paths.output, **options).result()
            else:
                result = mp.propagate(*arguments, **options)
                result.write(paths.output)
        result.graph.verify()
        connection.send(("done", compute_outcome_digest(result, paths.output)))
    except mp.MeasurepropError as error:
        connection.send(("error", str(error)))
    except Exception:
        connection.send(("crash", traceback.format_exc()))
