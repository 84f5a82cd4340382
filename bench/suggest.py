"""Do seeds chosen by `suggest` beat as many random ones? And what do the commands cost?

python -m bench.suggest accuracy --data DIR
python -m bench.suggest time --graph knn:1e6:10 --scratch DIR
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import measureprop as mp
from bench import graphs
from bench.common import print_header, print_row
from measureprop.problem.graph_source import load_graph


def compute_accuracies(graph, truth, seeding, draw):
    """Return the accuracy initially, with added random seeds and with added suggested seeds, on the other
    nodes.
    """
    rows = graphs.draw_seeds(truth, seeding, draw)
    count = max(20, len(rows) // 2)
    start = mp.propagate(graph, graphs.get_seed_labels(truth, rows))
    free = np.setdiff1d(np.arange(len(truth)), rows)
    random = np.random.default_rng(1000 + draw).choice(free, count, replace=False)
    suggested = mp.suggest(start, count)["id"].to_numpy()
    scored = np.setdiff1d(free[truth[free] >= 0], np.append(random, suggested))
    results = [
        mp.propagate(graph, graphs.get_seed_labels(truth, np.append(rows, more[truth[more] >= 0])))
        for more in (random, suggested)
    ]
    return [np.mean(result.labels[scored] == truth[scored]) for result in (start, *results)]


def compare_seed_choices(options):
    def print_cases(name, cases):
        start, random, suggested = np.reshape(cases, (-1, 3)).T
        means = (f"{values.mean():.3f}" for values in (start, random, suggested))
        gain, wins = 100 * (suggested - random).mean(), np.count_nonzero(suggested > random)
        print_row([name, *means, f"{gain:+.1f}", f"{wins} of {len(start)}"])

    print_header("cases", "start", "with random", "with suggested", "gain, points", "wins")
    results = []
    for name in graphs.ACCURACY_SET:
        matrix, truth = graphs.load_real_graph(options.data, name)
        graph, draws = load_graph(matrix), range(options.draws)
        results.append(
            [
                [compute_accuracies(graph, truth, seeding_name, draw) for draw in draws]
                for seeding_name in graphs.SEEDINGS
            ]
        )
        print_cases(name, results[-1])
    for index, seeding in enumerate(graphs.SEEDINGS):
        print_cases(seeding, np.array(results)[:, index])
    print_cases("**all**", results)


def prepare_run(options):
    """A run directory with 1% seeds, its label file, and the truth about every node."""
    directory = options.scratch / options.graph.replace(":", "-")
    if not (directory / "truth.csv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        matrix, truth = graphs.load_named_graph(options.graph, options.data)
        seeds = graphs.get_seed_labels(truth, graphs.draw_seeds(truth, "1%"))
        mp.propagate(matrix, seeds, run_dir=directory / "run").write(directory / "labels.csv")
        (directory / "truth.csv").write_text(
            "id,label\n" + "".join(f"{i},{y}\n" for i, y in enumerate(truth))
        )
    return directory


def time_commands(options):
    directory = prepare_run(options)
    commands = [
        "evaluate run --truth truth.csv",
        "evaluate labels.csv --truth truth.csv",
        "suggest run -n 20",
        "explain run 7",
        "report run --truth truth.csv -o report.html",
        "evaluate run --holdout 0.2",
    ]
    print_header("command", "seconds", "CPU seconds", "peak MB")
    for command in commands:
        start_time = time.perf_counter()
        arguments = [sys.executable, "-m", "measureprop", *command.split(), "-q"]
        process = subprocess.Popen(arguments, cwd=directory, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"measureprop {command} failed.")
        print_row(
            [
                f"`{command}`",
                time.perf_counter() - start_time,
                usage.ru_utime + usage.ru_stime,
                usage.ru_maxrss * 1024 // 10**6,
            ]
        )


def main():
    tasks = {"accuracy": compare_seed_choices, "prepare": prepare_run, "time": time_commands}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--data", help="the directory of real data sets")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--graph", default="knn:1e6:10")
    parser.add_argument("--scratch", type=Path, default=graphs.CACHE / "evaluation")
    options = parser.parse_args()
    tasks[options.task](options)


if __name__ == "__main__":
    main()
