"""Time every command and the main public calls at three sizes, and a large CSV file against pandas."""

import argparse
import functools
import json
import multiprocessing
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

import measureprop as mp
from bench import graphs
from bench.accuracy import get_scored_mask, predict_with_peer
from bench.common import measure_best_time, print_header, print_row
from bench.generate import TEXT_PREFIX, write_columns
from bench.shapes import compile_bytecode, time_pandas_process

# The generators take their random seed from the class count, and no other benchmark uses these counts.
CLASSES, MANY_CLASSES, SEED = 7, 150, 9
STARTUP_SECONDS = 1.0
REPEATS, MAX_REPEATED_SECONDS = 3, 4.0  # Seconds.
INPUT_DIRECTORY = graphs.CACHE / "interfaces"

BASELINES = {
    "python": "pass",
    "import sklearn": "import sklearn.semi_supervised",
    "pandas read": "import pandas; pandas.read_csv('edges.csv')",
}
# Each runs in the directory of its inputs. OUT is an empty directory.
COMMANDS = [
    ("--help", "python"),
    ("demo OUT", "import sklearn"),
    ("label edges.csv --seeds seeds.csv -o OUT/labels.csv", "pandas read"),
    ("label graph.zarr --seeds seeds.csv -o OUT/labels.parquet --run-dir OUT/run", "pandas read"),
    ("label --vectors points.npy --seeds classes.csv -o OUT/labels.csv", "import sklearn"),
    ("build edges.csv -o OUT/graph.zarr", "pandas read"),
    ("info graph.zarr", "pandas read"),
    ("verify graph.zarr", "pandas read"),
    ("status run", "python"),
    ("resume run -o OUT/labels.csv", "pandas read"),
    ("evaluate run --truth truth.csv", "pandas read"),
    ("suggest run", "pandas read"),
    (f"explain run {TEXT_PREFIX}1", "pandas read"),
    ("report run --truth truth.csv -o OUT/report.html", "pandas read"),
    ("tune graph.zarr --seeds seeds.csv", "pandas read"),
    ("predict fitted points.npy -o OUT/labels.csv", "import sklearn"),
    ("regress points.npy --seeds values.csv -o OUT/values.csv", "import sklearn"),
    ("winnow points.npy --seeds classes.csv -o OUT/labels.csv", "import sklearn"),
]
SUBMIT = "submit graph.zarr --seeds seeds.csv --scheduler ADDRESS --run-dir OUT/run"
JOBS = [
    (f"{SUBMIT} && status OUT/run --watch", "pandas read"),
    (f"{SUBMIT} && cancel OUT/run", "pandas read"),
]


def make_labeled_graph(make, n, n_classes, seeding="1%"):
    """A graph with its true classes and its seeds."""
    matrix, truth = make(n, n_classes)
    rows = graphs.draw_seeds(truth, seeding, SEED)
    return SimpleNamespace(matrix=matrix, truth=truth, rows=rows, seeds=graphs.get_seed_labels(truth, rows))


def write_edge_files(graph):
    """The directory of a graph's edges, seeds and true classes, as CSV with text ids and shuffled rows."""
    directory = INPUT_DIRECTORY / f"{len(graph.truth)}-{len(graph.rows)}"
    if not (directory / "truth.csv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        upper = sp.triu(graph.matrix, format="coo")
        shuffled = np.random.default_rng(SEED).permutation(upper.nnz)
        edges = {"source": upper.row, "target": upper.col, "weight": upper.data}
        write_columns(
            directory / "edges.csv", {name: column[shuffled] for name, column in edges.items()}, True
        )
        write_columns(directory / "seeds.csv", {"id": graph.rows, "label": graph.truth[graph.rows]}, True)
        write_columns(
            directory / "truth.csv", {"id": np.arange(len(graph.truth)), "label": graph.truth}, True
        )
    return directory


@functools.cache
def prepare_inputs(n):
    """What the commands and calls work on at `n` nodes. Files are made once."""
    dataset = make_labeled_graph(graphs.make_knn_graph, n, CLASSES)
    dataset.many = make_labeled_graph(graphs.make_knn_graph, n, MANY_CLASSES)
    dataset.hubs = make_labeled_graph(graphs.make_power_law_graph, n, CLASSES)
    rng = np.random.default_rng(SEED)
    dataset.X = (rng.normal(size=(CLASSES, 16))[dataset.truth] + rng.normal(size=(n, 16))).astype(np.float32)
    dataset.y = np.where(get_scored_mask(dataset.truth, dataset.rows), -1, dataset.truth)
    dataset.values = np.where(dataset.y < 0, np.nan, np.sin(dataset.X[:, 0]))
    dataset.directory = directory = write_edge_files(dataset)
    if not (directory / "values.csv").exists():
        np.save(directory / "points.npy", dataset.X)
        graph = mp.build(directory / "edges.csv", directory / "graph.zarr", overwrite=True)
        mp.propagate(graph, directory / "seeds.csv", run_dir=directory / "run")
        mp.propagate(mp.Vectors(dataset.X), dataset.seeds, run_dir=directory / "fitted")
        write_columns(
            directory / "classes.csv", {"id": dataset.rows, "label": dataset.y[dataset.rows]}, False
        )
        write_columns(
            directory / "values.csv", {"id": dataset.rows, "value": dataset.values[dataset.rows]}, False
        )
    return dataset


def list_calls(out):
    """Rows of a name, our call, and the peer's name and call. `out()` gives an empty directory."""
    import pandas as pd
    from sklearn import linear_model, metrics, neighbors, semi_supervised

    @functools.cache
    def solve_inputs(n):
        result = mp.propagate(prepare_inputs(n).matrix, prepare_inputs(n).seeds)
        return SimpleNamespace(result=result, frame=result.to_pandas())

    def make_peer_call(name, select_graph=lambda dataset: dataset):
        return name, lambda dataset: predict_with_peer(
            name, (g := select_graph(dataset)).matrix, g.rows, g.truth[g.rows]
        )

    def make_method_call(name):
        return f"propagate, {name}", lambda dataset: mp.propagate(dataset.matrix, dataset.seeds, name)

    def get_solution(dataset):
        return solve_inputs(len(dataset.y))

    default = ("propagate", lambda dataset: mp.propagate(dataset.matrix, dataset.seeds))
    spreading = make_peer_call("spreading 0.99")
    search = ("kneighbors_graph", lambda dataset: neighbors.kneighbors_graph(dataset.X, 10, n_jobs=-1))
    read = ("pandas read", lambda dataset: pd.read_csv(dataset.directory / "edges.csv"))
    estimator = semi_supervised.LabelSpreading("knn", n_neighbors=10, alpha=0.99, max_iter=1000, n_jobs=-1)
    return solve_inputs, [
        (*default, *spreading),
        (
            f"propagate, {MANY_CLASSES} classes",
            lambda dataset: mp.propagate(dataset.many.matrix, dataset.many.seeds),
            *make_peer_call("spreading 0.99", lambda dataset: dataset.many),
        ),
        (
            "propagate, hubs",
            lambda dataset: mp.propagate(dataset.hubs.matrix, dataset.hubs.seeds),
            *make_peer_call("spreading 0.99", lambda dataset: dataset.hubs),
        ),
        (*make_method_call("harmonic"), *make_peer_call("Laplace")),
        (*make_method_call("poisson"), *make_peer_call("Poisson")),
        (
            "order",
            lambda dataset: mp.order(dataset.matrix),
            "scipy RCM",
            lambda dataset: reverse_cuthill_mckee(dataset.matrix, True),
        ),
        ("build", lambda dataset: mp.build(dataset.directory / "edges.csv", out()), *read),
        ("open_result, labels", lambda dataset: mp.open_result(dataset.directory / "run").labels, *read),
        (
            "Result.write",
            lambda dataset: get_solution(dataset).result.write(out() / "labels.csv"),
            "pandas write",
            lambda dataset: get_solution(dataset).frame.to_csv(out() / "labels.csv", index=False),
        ),
        (
            "Result.update",
            lambda dataset: get_solution(dataset).result.update({1: int(dataset.truth[1])}),
            *default,
        ),
        (
            "evaluate",
            lambda dataset: mp.evaluate(get_solution(dataset).result, dataset.truth),
            "classification_report",
            lambda dataset: metrics.classification_report(dataset.truth, dataset.truth[::-1]),
        ),
        ("report", lambda dataset: mp.report(get_solution(dataset).result, truth=dataset.truth), *default),
        ("suggest", lambda dataset: mp.suggest(get_solution(dataset).result), *default),
        ("explain", lambda dataset: mp.explain(get_solution(dataset).result, 1), *default),
        ("contradicted_seeds", lambda dataset: mp.contradicted_seeds(get_solution(dataset).result), *default),
        ("tune", lambda dataset: mp.tune(dataset.matrix, dataset.seeds), *default),
        ("neighbor_graph", lambda dataset: mp.neighbor_graph(dataset.X), *search),
        ("predict", lambda dataset: mp.predict(dataset.directory / "fitted", dataset.X), *search),
        (
            "MeasurePropagation.fit",
            lambda dataset: mp.MeasurePropagation().fit(dataset.X, dataset.y),
            "LabelSpreading.fit",
            lambda dataset: estimator.fit(dataset.X, dataset.y),
        ),
        (
            "RandomizedMincut.fit",
            lambda dataset: mp.RandomizedMincut().fit(dataset.X, np.minimum(dataset.y, 1)),
            *search,
        ),
        (
            "LocalLinearRegressor.fit",
            lambda dataset: mp.LocalLinearRegressor().fit(dataset.X, dataset.values),
            *search,
        ),
        (
            "SimilarityFeatures.fit_transform",
            lambda dataset: mp.SimilarityFeatures().fit_transform(dataset.X),
            "distances to 500",
            lambda dataset: metrics.pairwise_distances(dataset.X, dataset.X[:500]),
        ),
        (
            "Winnow.fit",
            lambda dataset: mp.Winnow().fit(dataset.X, dataset.truth),
            "Perceptron.fit",
            lambda dataset: linear_model.Perceptron(max_iter=30, tol=None).fit(dataset.X, dataset.truth),
        ),
    ]


def measure_seconds(call):
    """The best of several runs, or of one if it is slow."""
    seconds = measure_best_time(call, 1)[0]
    return (
        min(seconds, measure_best_time(call, REPEATS - 1)[0]) if seconds < MAX_REPEATED_SECONDS else seconds
    )


def time_each_size(run, args, startup=0.0):
    """Return the seconds of ``run(dataset)`` at each size; None where the projection exceeds
    ``args.timeout``.
    """
    timings = []
    for n in args.sizes:
        timings.append(seconds := measure_seconds(functools.partial(run, prepare_inputs(n))))
        projected_seconds = (
            2 * (seconds - startup) if len(timings) == 1 else seconds + 10 * (seconds - timings[-2])
        )
        if projected_seconds > args.timeout:
            break
    return timings + [None] * (len(args.sizes) - len(timings))


def print_pair(name, own_timings, baseline_name, peer_timings):
    cells = ["–" if seconds is None else seconds for seconds in (*own_timings, *peer_timings)]
    print_row([name, *cells[: len(own_timings)], baseline_name, *cells[len(own_timings) :]])


def run_commands(line, directory, **names):
    """Run measureprop's commands, joined by ``&&``, as new processes."""
    for command in line.split(" && "):
        arguments = shlex.split(command)
        for name, value in names.items():
            arguments = [argument.replace(name, str(value)) for argument in arguments]
        process = subprocess.run(
            [sys.executable, "-m", "measureprop", *arguments], cwd=directory, capture_output=True
        )
        if process.returncode:
            sys.exit(f"{command} ended with code {process.returncode}:\n{process.stderr.decode()}")


def time_commands(args, rows=COMMANDS, **names):
    @functools.cache
    def time_baseline(name):
        command = [sys.executable, "-c", BASELINES[name]]
        return time_each_size(
            lambda dataset: subprocess.run(command, cwd=dataset.directory, check=True), args, STARTUP_SECONDS
        )

    print_header("command", *args.titles, "beside", *args.titles)
    for line, baseline_name in rows:

        def run_line(dataset, line=line):
            run_commands(line, dataset.directory, OUT=args.out(), **names)

        if args.prepare:  # Compile first, so that compilation does not count towards the timeout.
            run_line(prepare_inputs(args.sizes[0]))
        if line.startswith(("--help", "demo")):  # They take no input.
            own_timings = [
                measure_seconds(lambda: run_line(prepare_inputs(args.sizes[0]))),
                *[None] * (len(args.sizes) - 1),
            ]
        else:
            own_timings = time_each_size(run_line, args, STARTUP_SECONDS)
        print_pair(f"`{line}`", own_timings, baseline_name, time_baseline(baseline_name))


def time_jobs(args):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        run_commands(
            JOBS[0][0],
            prepare_inputs(args.sizes[0]).directory,
            OUT=args.out(),
            ADDRESS=cluster.scheduler_address,
        )
        time_commands(args, JOBS, ADDRESS=cluster.scheduler_address)


def time_calls(args):
    @functools.cache
    def time_call(call):
        call(prepare_inputs(args.sizes[0]))  # Imports, and loads kernels.
        return time_each_size(call, args)

    solve_inputs, rows = list_calls(args.out)
    for n in args.sizes:
        solve_inputs(n)
    print_header("call", *args.titles, "beside", *args.titles)
    for name, call, baseline_name, peer in rows:
        print_pair(
            name,
            time_call(call),
            baseline_name,
            [None] * len(args.sizes) if args.prepare else time_call(peer),
        )


def run_pandas_job(directory, output, solve):
    """Label the CSV files with pandas and scikit-learn, or only read and write them. Returns seconds."""
    start_time = time.perf_counter()
    import pandas as pd

    edges, seeds = pd.read_csv(directory / "edges.csv"), pd.read_csv(directory / "seeds.csv")
    endpoints, ids = pd.factorize(pd.concat([edges.source, edges.target]))
    rows, labels = ids.get_indexer(seeds.id), np.zeros(len(ids), int)
    if solve:
        one_way = sp.csr_matrix((edges.weight, np.split(endpoints, 2)), shape=(len(ids), len(ids)))
        labels = predict_with_peer("spreading 0.99", one_way + one_way.T, rows, seeds.label.to_numpy())
    pd.DataFrame({"id": ids, "label": labels}).to_csv(output, index=False)
    return time.perf_counter() - start_time


def time_csv(args):
    def time_pandas_job(solve):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            job = pool.apply_async(run_pandas_job, (directory, out / "peer.csv", solve))
            return job.get(args.limit if solve else None)

    def compute_accuracy(file):
        import pandas as pd

        table = pd.read_csv(out / file)
        nodes = table.id.str.removeprefix(TEXT_PREFIX).astype(int).to_numpy()
        return float(
            (table.label == graph.truth[nodes])[get_scored_mask(graph.truth, graph.rows)[nodes]].mean()
        )

    graph = make_labeled_graph(graphs.make_knn_graph, args.csv_nodes, CLASSES, "0.1%")
    directory, out = write_edge_files(graph), args.out()
    line = "label edges.csv --seeds seeds.csv -o OUT/ours.csv --summary OUT/summary.json"

    def time_label_command():
        total_seconds = measure_best_time(lambda: run_commands(line, directory, OUT=out), 1)[0]
        phases = json.loads((out / "summary.json").read_text())["seconds"]
        return total_seconds - phases["solve"] - phases.get("order", 0), total_seconds, phases

    if args.prepare:
        time_label_command()
        return
    files = directory / "edges.csv", directory / "seeds.csv", out / "ids.csv"
    repeats = [
        (time_label_command(), time_pandas_job(solve=False), time_pandas_process(*files))
        for _ in range(args.csv_repeats)
    ]
    (outside, total_seconds, phases), pandas_io_seconds, process = map(min, zip(*repeats, strict=True))
    try:
        peer = time_pandas_job(solve=True)
        comparison = [peer, peer / total_seconds, compute_accuracy("peer.csv")]
    except multiprocessing.TimeoutError:
        comparison = [f"over {args.limit:g}", f"over {args.limit / total_seconds:.1f}", "–"]
    title = f"{graph.matrix.nnz // 2:,} edges"
    print_header(title, "seconds", "peer's seconds", "peer ÷ ours", "peer's accuracy", "our accuracy")
    print_row(["CSV to CSV", total_seconds, *comparison, compute_accuracy("ours.csv")])
    print_row(
        [
            "outside the solver and the ordering",
            outside,
            pandas_io_seconds,
            pandas_io_seconds / outside,
            "",
            "",
        ]
    )
    print_row(["the same, with pandas's start-up too", outside, process, process / outside, "", ""])
    print("\nOur phases, in seconds:", ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases.items()))


def main():
    sections = {"commands": time_commands, "jobs": time_jobs, "calls": time_calls, "csv": time_csv}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--prepare", action="store_true", help="Cache the inputs and compile the kernels.")
    parser.add_argument("--nodes", type=int, default=1000, help="The smallest size.")
    parser.add_argument("--steps", type=int, choices=(1, 2, 3), default=3, help="How many sizes.")
    parser.add_argument("--timeout", type=float, default=30, help="Seconds past which sizes are left out.")
    parser.add_argument("--csv-nodes", type=int, default=500_000)
    parser.add_argument("--csv-repeats", type=int, default=REPEATS)
    parser.add_argument("--limit", type=float, default=200, help="Seconds for the peer on the large file.")
    args = parser.parse_args()
    args.sizes = [args.nodes * 10**step for step in range(args.steps)]
    args.titles = [f"{n:,}" for n in args.sizes]
    warnings.simplefilter("ignore")
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        args.out = lambda: Path(tempfile.mkdtemp(dir=scratch))
        for name in args.sections:
            sections[name](args)
            print()


if __name__ == "__main__":
    main()
