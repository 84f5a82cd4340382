"""The time and peak memory of the default call with dense node features, and without.

The features are read from a file. Run it with ``--memory`` below their size to measure the on-disk path.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import measureprop as mp
from bench import graphs
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory

_BLOCK_ROWS = 2**16


def write_features(path, truth, width):
    """Write standard normal features, each class's mean at a distance of about 3 from the others'."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((truth.max() + 1, width), np.float32) * np.float32(2 / width**0.5)
    with open(path, "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(truth), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(truth), _BLOCK_ROWS):
            block = means[truth[start : start + _BLOCK_ROWS]]
            file.write(block + rng.standard_normal(block.shape, np.float32))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", nargs="?", default="knn:1e6:10", help=graphs.load_named_graph.__doc__)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--seeds", default="0.1%")
    parser.add_argument("--memory")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    matrix, truth = graphs.load_named_graph(args.graph)
    seeds = graphs.get_seed_labels(truth, graphs.draw_seeds(truth, args.seeds))
    print_header("features, MB", "s", "peak MB", "accuracy")
    with tempfile.TemporaryDirectory() as directory:
        write_features(path := Path(directory, "features.npy"), truth, args.width)
        for features in None, path:
            reset_peak_memory()
            call = partial(mp.propagate, matrix, seeds, node_features=features, memory=args.memory)
            seconds, labels = measure_best_time(lambda call=call: call().get_column("label"), args.repeats)
            size = path.stat().st_size if features else 0
            print_row([size // 10**6, seconds, read_memory_bytes() // 10**6, float(np.mean(labels == truth))])


if __name__ == "__main__":
    main()
