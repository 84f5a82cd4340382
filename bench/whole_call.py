"""The whole default call, ordering included, against other tools on the same shuffled matrix.

For the quick peers it also finds the loosest tolerance at which measureprop passes their accuracy.
"""

import argparse
import multiprocessing
import warnings

import numpy as np

import measureprop as mp
from bench import graphs
from bench.accuracy import get_scored_mask
from bench.common import measure_best_time, print_header, print_row
from bench.peers import predict_with_peer

GRAPHS = ["knn:3e5:10", "power_law:3e5:10"]
QUICK_PEERS = ("spreading 0.2", "diffusion")
PEERS = ("Poisson", "spreading 0.99", *QUICK_PEERS)
TOLERANCES = (10, 5, 3, 2, 1.5, 1, 0.5, 0.2, 0.1, 0.03, 0.01, 0.003, 0.001)


def load_problem(name, data, seeding):
    matrix, truth = graphs.load_named_graph(name, data)
    rows = graphs.draw_seeds(truth, seeding)
    return matrix, truth, rows, get_scored_mask(truth, rows)


def run_peer(peer, case, connection):
    warnings.simplefilter("ignore")
    small, small_truth, small_rows, _ = load_problem("knn:1000:2", None, "1%")
    predict_with_peer(peer, small, small_rows, small_truth[small_rows])  # So that imports are not timed.
    matrix, truth, rows, scored = load_problem(*case)
    classes, labels = np.unique(truth[rows], return_inverse=True)
    matrix = matrix.astype(np.float64)
    connection.send("ready")
    seconds, predictions = measure_best_time(lambda: predict_with_peer(peer, matrix, rows, labels), 1)
    if seconds < 2:
        seconds = min(seconds, measure_best_time(lambda: predict_with_peer(peer, matrix, rows, labels), 2)[0])
    connection.send((seconds, ((predictions >= 0) & (classes[predictions] == truth))[scored].mean()))


def time_peer(peer, case, limit):
    """(seconds, accuracy), or None past the time limit."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe()
    process = context.Process(target=run_peer, args=(peer, case, sender))
    process.start()
    sender.close()
    receiver.recv()
    outcome = receiver.recv() if receiver.poll(limit) else None
    process.kill()
    process.join()
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=graphs.load_named_graph.__doc__)
    parser.add_argument("--data", help="The directory of real graphs.")
    parser.add_argument("--seeds", default="0.1%", help="The percentage of nodes that are seeds.")
    parser.add_argument("--peers", nargs="*", default=PEERS)
    parser.add_argument("--limit", type=float, default=120, help="Seconds for each peer.")
    arguments = parser.parse_args()
    print_header("graph", "tool", "s", "accuracy", "our tol", "our s", "our accuracy", "times faster")
    for name in arguments.graphs:
        case = name, arguments.data, arguments.seeds
        matrix, truth, rows, scored = load_problem(*case)
        seeds = graphs.get_seed_labels(truth, rows)

        def time_propagate(tol, repeats, matrix=matrix, seeds=seeds, truth=truth, scored=scored):
            seconds, labels = measure_best_time(lambda: mp.propagate(matrix, seeds, tol=tol).labels, repeats)
            return seconds, float((labels == truth)[scored].mean())

        default = time_propagate(None, 3 if len(truth) < 10**6 else 1)
        print_row([name, "measureprop", *default, "", "", "", ""])
        for peer in arguments.peers:
            if (outcome := time_peer(peer, case, arguments.limit)) is None:
                ratio = f"over {arguments.limit / default[0]:.3g}"
                print_row([name, peer, f"over {arguments.limit:.0f}", "", "default", *default, ratio])
                continue
            tol, timing = "default", default
            if peer in QUICK_PEERS:
                tol = next(
                    (tol for tol in TOLERANCES if time_propagate(tol, 1)[1] > outcome[1]), TOLERANCES[-1]
                )
                timing = time_propagate(tol, 3)
            print_row([name, peer, *map(float, outcome), tol, *timing, outcome[0] / timing[0]])


if __name__ == "__main__":
    main()
