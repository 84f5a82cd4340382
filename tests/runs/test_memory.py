import gc
import re
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import measureprop as mp
from measureprop.core.limits import parse_bytes
from measureprop.engine import memory_plan
from measureprop.engine.cpu.field_array import FieldArray
from tests.runs.helpers import PROMOTED, assert_same_result, make_ring_matrix, make_ring_seeds

SEEDS = make_ring_seeds(step=3)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Budgets then count the arrays alone, and a spilled field has many windows."""
    monkeypatch.setattr(memory_plan, "INTERPRETER_BYTES", 0)
    monkeypatch.setattr(memory_plan, "WINDOW_BYTES", 512)


@pytest.mark.parametrize("directed", [False, True])
def test_memory_plans_give_identical_results(tmp_path, directed):
    options = {"tol": 0.5, "rule": "mass"}
    graph = mp.build(make_ring_matrix(), tmp_path / "graph", shards=24, directed=directed)
    expected = mp.propagate(graph, SEEDS, **options)
    (resident,) = expected.summary["memory"]
    plans = []
    for field_fraction, edge_fraction in [(1, 0.9), (0.9, 0), (0.5, 0)]:
        budget = int(field_fraction * resident["field_bytes"] + edge_fraction * resident["edge_bytes"])
        result = mp.propagate(graph, SEEDS, memory=budget, threads=1 + (field_fraction == 1), **options)
        assert_same_result(result, expected)
        plans += result.summary["memory"]
        assert plans[-1]["estimate_bytes"] <= budget
    assert 0 < plans[0]["resident_shards"] < 24 and not plans[0]["spilled"]
    assert "x" not in plans[1]["spilled"] and "x" in plans[2]["spilled"]


def test_float64_fallback_spills_fields_over_budget(tmp_path):
    graph = mp.build(make_ring_matrix(), tmp_path / "graph", shards=12)
    result = mp.propagate(graph, SEEDS, memory="100kB", threads=1, **PROMOTED)
    assert result.summary["precision"] == "float64" and result.summary["memory"][0]["spilled"]
    assert_same_result(result, mp.propagate(graph, SEEDS, **PROMOTED))


def test_budget_error_names_a_sufficient_budget(job):
    run = partial(mp.propagate, job.graph, SEEDS)
    with pytest.raises(mp.InputError, match="does not fit in 1 kB") as error:
        run(memory="1kB")
    minimum_bytes, resident_bytes = map(parse_bytes, re.findall(r"in ([\d.]+ kB)", str(error.value))[1:])
    spilled_result, resident_result = run(memory=minimum_bytes), run(memory=resident_bytes)
    assert_same_result(spilled_result, resident_result)
    assert spilled_result.summary["held_out"] == resident_result.summary["held_out"] != {}
    np.testing.assert_array_equal(spilled_result.scores, resident_result.scores)
    assert not resident_result.summary["memory"][0]["spilled"]


def test_spilled_result_is_deleted_with_its_object(tmp_path, temporary):
    graph = mp.build(make_ring_matrix(), tmp_path / "graph", shards=24)
    result = mp.propagate(graph, SEEDS, memory="30kB", tol=0.3, rule="mass")
    assert len(list(temporary.rglob("distributions"))) == 24
    labels = result.labels
    del result
    gc.collect()
    assert not list(temporary.iterdir())
    np.testing.assert_array_equal(labels, mp.propagate(graph, SEEDS, tol=0.3, rule="mass").labels)


def test_spill_error_names_tmpdir(tmp_path):
    with pytest.raises(mp.RunError, match="TMPDIR"):
        FieldArray(10, 3, np.dtype(np.float32), str(tmp_path / "absent"))


def test_table_sorted_in_several_passes_is_identical(job, tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.results.table._BATCH_ROWS", 100)
    graph = mp.build(make_ring_matrix(), tmp_path / "graph", shards=5, ordering="rcm")
    result = mp.propagate(graph, job.seeds, memory="1MB", tol=0.5)
    batches = list(result.iter_batches())
    result.budget_bytes = None
    assert pa.Table.from_batches(batches).equals(result.to_arrow())
    assert result.to_arrow()["id"].to_pylist() == list(range(1200))
    assert result.to_arrow()["label"].to_pylist() == result.labels.tolist()
