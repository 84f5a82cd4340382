import dataclasses
from dataclasses import dataclass, field

import numpy as np
import pytest

import measureprop as mp
from measureprop.methods.bregman.measure import MeasureMethod
from measureprop.methods.registry import METHODS
from measureprop.runs import schema
from measureprop.runs.execute import execute_problem
from measureprop.runs.record_type import Record, parse_keys
from measureprop.runs.records import compute_fingerprint

RECORDS = {
    "problem": schema.PROBLEM,
    "checkpoint": schema.CHECKPOINT,
    "result": schema.RESULT,
    **{name: schema.get_object_record(name) for name in (*schema.OBJECTS, *METHODS)},
    **{f"{name} state": record for name, record in schema.SOLVER_STATES.items()},
}


@dataclass
class Inner:
    count: int


@dataclass
class Outer:
    renamed: float
    inner: Inner | None = None
    inner_list: list[Inner] = field(default_factory=list)
    added: np.ndarray | None = None

    @property
    def doubled(self):
        return 2 * self.renamed


INNER = Record(Inner, "n=count")
OUTER = Record(
    Outer, "old=renamed doubled obsolete= inner all=inner_list? added?", {"inner": INNER, "all": INNER}
)


def add_option(value, **overrides):
    """Return `value` as an instance of a subclass with a further field, ``new_option=0``."""
    cls = dataclasses.make_dataclass(
        "Extended", [("new_option", int, 0)], bases=(type(value),), frozen=True, eq=False
    )
    return cls(**{field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, **overrides)


def assert_fields_have_keys(record):
    attributes = {key.attribute for key in parse_keys(record.keys)} - {""}
    fields = {field.name for field in dataclasses.fields(record.cls) if field.init}
    assert fields <= attributes | set(record.external)
    assert all(hasattr(record.cls, name) for name in attributes - fields)
    for nested_record in record.nested.values():
        assert_fields_have_keys(nested_record)


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_has_a_stored_key(name):
    assert_fields_have_keys(RECORDS[name])


def test_record_maps_keys_to_attributes():
    assert OUTER.encode_keys(Outer(1.5)) == {"old": 1.5, "doubled": 3.0, "inner": None}
    value = Outer(1.5, Inner(1), [Inner(2)])
    stored = {"old": 1.5, "doubled": 3.0, "inner": {"n": 1}, "all": [{"n": 2}]}
    assert OUTER.encode_keys(value) == stored
    assert OUTER.decode_keys(stored | {"obsolete": 0}) == value
    assert OUTER.encode_keys(Outer(0, added=np.zeros(2)))["added"].tolist() == [0, 0]


def test_new_option_changes_the_fingerprint_only_if_set(monkeypatch):
    method = MeasureMethod(mu=0.5)
    fingerprint = compute_fingerprint(method)
    monkeypatch.setitem(schema.METHOD_OPTIONS, "measure", schema.METHOD_OPTIONS["measure"] + " new_option?")
    assert compute_fingerprint(add_option(method)) == fingerprint
    assert compute_fingerprint(add_option(method, new_option=1)) != fingerprint


def test_option_without_a_key_is_not_silently_dropped():
    with pytest.raises(TypeError, match="new_option has no key"):
        compute_fingerprint(add_option(MeasureMethod(), new_option=1))


def test_problem_with_a_new_default_option_matches_its_stored_run(job, tmp_path):
    expected = job.propagate(run_dir=tmp_path)
    problem = add_option(dataclasses.replace(expected.problem, method=add_option(expected.problem.method)))
    assert execute_problem(problem, run_dir=tmp_path).history == mp.open_result(tmp_path).history
