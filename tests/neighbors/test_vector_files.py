"""Every vector format yields the same values, and errors identify the invalid input."""

import gzip

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from scipy import sparse

from measureprop import InputError, Vectors
from measureprop.neighbors.points import as_dense
from measureprop.neighbors.reader import VectorReader

X = np.random.default_rng(0).normal(size=(40, 5)).round(3)
IDS = [f"{row:03d}" for row in range(40)]


def read_source(source, columns=None, **options):
    reader = VectorReader(source, Vectors(source, **options).read_options, 400, columns=columns)
    values = np.concatenate([as_dense(block) for block in reader.read_blocks()])
    ids = reader.collect_distinct_ids()
    return values, None if ids is None else ids.to_pylist()


def make_frame():
    return pd.DataFrame(X, columns=list("abcde"))


WRITERS_WITHOUT_IDS = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big_endian.npy": lambda path: np.save(path, X.astype(">f8")),
    "dense.npz": lambda path: np.savez_compressed(path, np.asfortranarray(X)),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csc_array(X)),
    "array.zarr": lambda path: zarr.create_array(path, data=X, chunks=(16, 2)),
    "bare.csv": lambda path: np.savetxt(path, X, delimiter=","),
    "spaces.txt.gz": lambda path: np.savetxt(path, X),
    "numbered.csv": lambda path: pd.DataFrame(X).to_csv(path, index=False),
    "labelled.csv": lambda path: make_frame().assign(label=np.arange(40) % 2).to_csv(path, index=False),
    "european.csv": lambda path: make_frame().to_csv(
        path, index=False, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "columns.parquet": lambda path: make_frame().to_parquet(path),
}
WRITERS_WITH_IDS = {
    "last.csv": lambda path: make_frame().assign(ID=IDS).to_csv(path, index=False, lineterminator="\r\n"),
    "index.tsv": lambda path: make_frame().set_axis(IDS).to_csv(path, sep="\t"),
    "lists.csv": lambda path: pd.DataFrame({"doc_id": IDS, "v": X.tolist()}).to_csv(path, index=False),
    "printed.csv": lambda path: pd.DataFrame({"id": IDS, "v": list(X)}).to_csv(path, index=False),
    "lists.parquet": lambda path: pd.DataFrame({"title": "t", "id": IDS, "v": list(X)}).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS_WITHOUT_IDS | WRITERS_WITH_IDS)
def test_file_formats_yield_same_vectors(name, tmp_path):
    (WRITERS_WITHOUT_IDS | WRITERS_WITH_IDS)[name](tmp_path / name)
    values, ids = read_source(tmp_path / name)
    np.testing.assert_allclose(values, X, rtol=1e-12)
    assert ids == (IDS if name in WRITERS_WITH_IDS else None)


def test_arrays_and_frames_yield_same_vectors():
    lazy = da.from_array(X, (7, 2)), dd.from_pandas(make_frame(), npartitions=3)
    for source in (
        X.tolist(),
        sparse.coo_matrix(X),
        make_frame(),
        pl.DataFrame(X),
        pl.DataFrame({"v": X}),
        *lazy,
    ):
        np.testing.assert_array_equal(read_source(source)[0], X)


def test_first_file_defines_column_order(tmp_path):
    make_frame()[:25].to_csv(tmp_path / "1.csv", index=False)
    make_frame()[25:][list("edcba")].to_csv(tmp_path / "2.csv", index=False)
    np.testing.assert_array_equal(read_source(str(tmp_path / "*.csv"))[0], X)
    with pytest.raises(InputError, match="the feature 'f' is missing"):
        read_source(tmp_path / "1.csv", columns=list("abcdf"))


def test_frame_index_provides_ids_not_features(tmp_path):
    table = make_frame()[::2].set_axis(list(range(0, 39, 2)))
    table.to_parquet(tmp_path / "filtered.parquet", index=True)
    for source, ids in (
        (table, table.index),
        (tmp_path / "filtered.parquet", table.index),
        (table.assign(id=IDS[:20]), IDS[:20]),
    ):
        values, actual_ids = read_source(source)
        np.testing.assert_array_equal(values, X[::2])
        assert actual_ids == list(ids)


def test_boolean_columns_are_features(tmp_path):
    make_frame().assign(flag=X[:, 0] > 0).to_csv(tmp_path / "flags.csv", index=False)
    np.testing.assert_array_equal(read_source(tmp_path / "flags.csv")[0], np.c_[X, X[:, 0] > 0])


def test_columns_can_be_selected():
    table = make_frame().assign(colour="red", key=IDS)
    assert read_source(table, ignore_columns="colour")[1] == IDS
    np.testing.assert_array_equal(read_source(table, features=["c", 1], id_column="none")[0], X[:, [2, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\nx,1,2\ny,nan,3\n", "line 3: feature 'a' is nan"),
        ("id,a,b\nx,1,2\ny,2,-inf\n", "line 3: feature 'b' is -inf"),
        ("id,a,b\nx,1,2\ny,,3\n", "line 3: the feature is empty"),
        ("id,a,b\nx,1,2\ny,1,3\nz,1O,3\n", "line 4: the feature '1O' is not a number"),
        ("id,a,b\nx,1,2\ny,1,3\nw,1,4\nz,1\n", "line 5"),
        ('id,v\nx,"[1, 2]"\ny,"[1, 2, 3]"\n', "line 3: the vector has 3 features, not 2"),
        ("id,a,b\nx,1,2\ny,2,3\nx,3,3\n", "'x' is on rows 1 and 3"),
        ("id,a,colour\nx,1,red\ny,2,blue\n", "'colour' contains text.*ignore_columns"),
        ("7,0.5,0.1\n9,0.2,0.3\n4,0.1,0.9\n", "ids or a feature"),
        ("id,a,b\n", "no vectors"),
        ("", "no vectors"),
    ],
)
def test_invalid_table_error_names_line(text, message, tmp_path):
    (path := tmp_path / "vectors.csv.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.raises(InputError, match=message):
        read_source(path)


def test_invalid_array_file_is_rejected(tmp_path):
    path, with_nan = tmp_path / "vectors.npy", X.copy()
    with_nan[33, 2] = np.nan
    for array, message in (
        (with_nan, r"vectors.npy, row 33"),
        (X[0], "shape"),
        (X.astype(object), "never loaded"),
    ):
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            read_source(path)
    np.save(path, X)
    np.save(tmp_path / "wider.npy", np.ones((3, 6)))
    with pytest.raises(InputError, match=r"wider.npy, row 0: it has 6 features"):
        read_source(str(tmp_path / "*.npy"))
    for length, message in (500, "ends before"), (20, "not a NumPy array"):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=message):
            read_source(path)
