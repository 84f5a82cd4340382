"""Directories that are one table, and the column types of Parquet files."""

import shutil
import sys
import uuid
from decimal import Decimal

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from measureprop.core.errors import InputError
from measureprop.io.input_files import get_filesystem
from measureprop.io.options import VectorOptions
from measureprop.io.readers.vectors import read_vectors
from tests.io.helpers import read_edge_tuples, read_seed_tuples, save_file

SEEDS = pa.table(
    {"id": ["a", "b", "c", "d"], "batch": [1, 2, 1, 2], "label": ["007", "big cat/s", None, "007"]}
)
EXPECTED_SEEDS = [("a", "007", 1), ("b", "big cat/s", 1), ("d", "007", 1)]


@pytest.fixture
def delta_directory(tmp_path):
    deltalake.write_deltalake(tmp_path / "delta", SEEDS, partition_by="label")
    deltalake.DeltaTable(tmp_path / "delta").delete("id = 'd'")
    return tmp_path / "delta"


@pytest.mark.parametrize("keys", [["label"], ["batch", "label"], ["id", "label"]])
def test_partition_keys_are_text_columns(tmp_path, keys):
    directory = tmp_path / "label=outside" / "seeds"
    pq.write_to_dataset(SEEDS, directory, partition_cols=keys)
    for source in (directory, f"{directory}/**/*.parquet", f"{directory}/{keys[0]}=*"):
        assert sorted(read_seed_tuples(source)) == EXPECTED_SEEDS


def test_partition_keys_apply_to_edges_and_vectors(tmp_path):
    (tmp_path / "edges/weight=2.5").mkdir(parents=True)
    save_file(tmp_path / "edges/weight=2.5", "source,target\na,b\n", "part-0.csv")
    assert read_edge_tuples(tmp_path / "edges") == [("a", "b", 2.5)]
    pq.write_to_dataset(
        pa.table({"id": ["a"], "x": [1.0], "day": [7]}), tmp_path / "x", partition_cols=["id", "day"]
    )
    (block,) = read_vectors(tmp_path / "x", VectorOptions(), 2**20)
    assert (block.ids.to_pylist(), block.values.tolist()) == (["a"], [[1]])


def test_delta_table_omits_deleted_rows(delta_directory):
    assert sorted(read_seed_tuples(delta_directory)) == EXPECTED_SEEDS[:2]


def test_partitioned_and_delta_tables_are_read_from_s3(delta_directory, tmp_path, s3_url):
    pq.write_to_dataset(SEEDS, tmp_path / "hive", partition_cols=["label"])
    filesystem, bucket = get_filesystem(s3_url)
    for name in ("hive", "delta"):
        filesystem.put(str(tmp_path / name), f"{bucket}/{name}", recursive=True)
    assert sorted(read_seed_tuples(f"{s3_url}/hive/")) == EXPECTED_SEEDS
    assert sorted(read_seed_tuples(f"{s3_url}/delta")) == EXPECTED_SEEDS[:2]


def test_table_with_unread_log_is_rejected(delta_directory, monkeypatch):
    for source in (f"{delta_directory}/*/*.parquet", delta_directory / "label=007"):
        with pytest.raises(InputError, match="Pass the directory"):
            read_seed_tuples(source)
    deltalake.DeltaTable(delta_directory).alter.add_feature(deltalake.TableFeatures.DeletionVectors, True)
    with pytest.raises(InputError, match="deletion vectors"):
        read_seed_tuples(delta_directory)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"measureprop\[delta\]"):
        read_seed_tuples(delta_directory)
    shutil.move(delta_directory / "_delta_log", delta_directory / ".hoodie")
    with pytest.raises(InputError, match="Hudi"):
        read_seed_tuples(delta_directory)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([Decimal(0), Decimal(10)], pa.decimal128(38, 9)), (0, 10)),
        (pa.array([Decimal(0), Decimal(10**25)], pa.decimal128(38, 2)), ("0", str(10**25))),
        (
            pa.array([uuid.UUID(int=1).bytes, b"\xab" * 16], pa.uuid()),
            (str(uuid.UUID(int=1)), str(uuid.UUID("ab" * 16))),
        ),
        (pa.array([b"a" * 16, b"\xab" * 16], pa.binary(16)), ("a" * 16, str(uuid.UUID("ab" * 16)))),
    ],
)
def test_decimal_and_uuid_ids_are_canonical(tmp_path, ids, expected):
    pq.write_table(pa.table({"source": ids, "target": ids[::-1]}), tmp_path / "e.parquet")
    assert read_edge_tuples(tmp_path / "e.parquet") == [expected, expected[::-1]]
    assert read_seed_tuples(pa.table({"id": ids, "label": ["A", "B"]}))[1][0] == expected[1]


def test_fractional_decimal_id_is_rejected():
    with pytest.raises(InputError, match=r"row 1: the source .* is not an exact integer"):
        read_edge_tuples(pa.table({"source": [Decimal("1.0"), Decimal("1.5")], "target": [1, 2]}))


@pytest.mark.parametrize("shape", [(3, 4), (3, 2, 2)])
def test_tensor_column_is_read_as_vectors(tmp_path, shape):
    values = np.arange(12, dtype=np.float32).reshape(shape)
    table = pa.table({"id": list("abc"), "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    pq.write_table(table, tmp_path / "v.parquet")
    for source in (table, tmp_path / "v.parquet"):
        (block,) = read_vectors(source, VectorOptions(), 2**20)
        assert np.array_equal(block.values, values.reshape(3, 4))
