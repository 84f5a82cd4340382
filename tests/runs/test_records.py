import datetime
import decimal
import math

import numpy as np
import pytest

import measureprop as mp
from measureprop.core.node_values import NodeValues
from measureprop.io.storage.manifest import read_manifest, write_manifest
from measureprop.methods.bregman.measure import MeasureMethod
from measureprop.methods.registry import METHODS, get_method_class
from measureprop.runs.records import VERSION, compute_fingerprint, read_record, write_record


def test_values_round_trip_with_their_types(tmp_path):
    plain = [None, True, 1, 2**70, 1.0, -math.inf, "1", b"1", (1, ["a", (2,)]), {1: "a", "array": 2}]
    plain += [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), decimal.Decimal("1.50")]
    arrays = [
        np.arange(24.0).reshape(2, 3, 4),
        np.zeros(0, np.int32),
        np.array([True]),
        np.array(["a", "bc"]),
    ]
    arrays += [np.fromiter([1, "1", (1, 2)], object)]
    by_node = NodeValues([np.ones((2, 3)), np.zeros((0, 3))])
    write_record(str(tmp_path), "test", [plain, arrays, by_node, MeasureMethod(mu=0.1)])

    plain_restored, arrays_restored, by_node_restored, method = read_record(str(tmp_path), "test")
    assert repr(plain_restored) == repr(plain)
    assert repr(arrays_restored) == repr(arrays)
    assert [by_node_restored.read_rows(k).tolist() for k in (0, 1)] == [[[1.0] * 3] * 2, []]
    assert repr(method) == repr(MeasureMethod(mu=0.1))


@pytest.mark.parametrize("name", METHODS)
def test_method_is_stored_under_its_public_name(tmp_path, name):
    write_record(str(tmp_path), "test", get_method_class(name)())
    assert read_manifest(str(tmp_path), "test", VERSION)["value"]["object"][0] == name
    assert repr(read_record(str(tmp_path), "test")) == repr(get_method_class(name)())


def test_different_values_have_different_fingerprints():
    values = [1, "1", (1,), [1], np.array([1]), np.array([2]), np.array([[1]]), NodeValues([np.array([1])])]
    assert len({compute_fingerprint(value) for value in values * 2}) == len(values)


@pytest.mark.parametrize("name", ["pathlib.Path", "methods.measure.InputError"])
def test_object_outside_the_schema_is_rejected(tmp_path, name):
    body = {"arrays": "arrays", "value": {"object": [name, {"dict": []}]}}
    write_manifest(str(tmp_path), "test", VERSION, body)
    with pytest.raises(mp.StoreError, match="not in the schema"):
        read_record(str(tmp_path), "test")


def test_unsupported_type_is_named_in_the_error(tmp_path):
    with pytest.raises(mp.InputError, match="frozenset"):
        write_record(str(tmp_path), "test", [frozenset()])
