"""A small job, and fault injection at a given call of a function."""

import functools
import itertools
import os
import pkgutil
import time
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

import measureprop as mp

SWEEP = "measureprop.engine.cpu.executor:LocalExecutor.run_sweep"
ITERATION = "measureprop.methods.solver:_estimate_completed_fraction"
SAVE_ROWS = "measureprop.runs.checkpoint:write_arrays"
WRITE_RESULT = "measureprop.runs.execute:write_arrays"

PROMOTED = {"tol": 2e-5, "mu": 1e-3, "nu": 0, "rule": "mass"}  # Starts in float32 and ends in float64.

_restore_callbacks = []


def make_ring_matrix(node_count=1200, seed=0):
    """Return a weighted ring with short edges, a few long ones, and ten isolated nodes."""
    rng = np.random.default_rng(seed)
    source = np.repeat(np.arange(node_count - 10), 4)
    max_offset = np.where(rng.random(len(source)) < 0.03, node_count, 40)
    target = (source + rng.integers(1, max_offset)) % (node_count - 10)
    return sp.csr_matrix((rng.uniform(0.1, 1, len(source)), (source, target)), (node_count, node_count))


def make_ring_seeds(node_count=1200, step=80):
    """By default the seeds are too sparse for held-out solves, so every sweep belongs to the run's solve."""
    return {node: "abc"[3 * node // node_count] for node in range(5, node_count - 10, step)}


@dataclass
class SampleJob:
    """A stored graph, its seeds as a mapping and as a file, and the result of an uninterrupted run."""

    graph: str
    seeds: dict
    seed_file: str
    expected: mp.Result

    @classmethod
    def create_in(cls, directory):
        graph, seeds = mp.build(make_ring_matrix(), directory / "graph.zarr", shards=6), make_ring_seeds()
        (directory / "seeds.csv").write_text("id,label\n" + "".join(f"{i},{y}\n" for i, y in seeds.items()))
        job = cls(graph.path, seeds, str(directory / "seeds.csv"), mp.propagate(graph, seeds))
        assert job.expected.n_iter > 7
        job.expected.write(directory / "expected.csv")
        return job

    def propagate(self, **options):
        return mp.propagate(self.graph, self.seeds, **options)

    def assert_matches(self, result):
        assert_same_result(result, self.expected)

    def assert_file_matches(self, path):
        with open(os.path.join(os.path.dirname(self.graph), "expected.csv")) as expected:
            assert path.read_text() == expected.read()


def assert_same_result(result, expected):
    """Assert bitwise equality of the distributions and of every iteration's bound."""
    assert [record["bound"] for record in result.history] == [record["bound"] for record in expected.history]
    np.testing.assert_array_equal(result.distributions, expected.distributions)
    assert result.labels.tolist() == expected.labels.tolist()


def inject_before_call(target, action, count=None):
    """In this process, run `action` before the `count`-th call of ``module:function``, or before each."""
    module, _, path = target.partition(":")
    owner, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner}")
    original, calls = getattr(owner, name), itertools.count(1)

    @functools.wraps(original)
    def wrapper(*arguments, **keywords):
        if count in (None, next(calls)):
            action()
        return original(*arguments, **keywords)

    setattr(owner, name, wrapper)
    _restore_callbacks.append(functools.partial(setattr, owner, name, original))


def remove_injections():
    while _restore_callbacks:
        _restore_callbacks.pop()()


def signal_self(signal_number):
    os.kill(os.getpid(), signal_number)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {seconds} s."
        time.sleep(0.02)
