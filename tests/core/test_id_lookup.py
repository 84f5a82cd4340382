import numpy as np
import pyarrow as pa
import pytest

from measureprop.core.id_lookup import lookup_ids, lookup_rows


def test_text_matches_only_canonical_integers():
    ids = [pa.array([7, -3]), pa.array([], pa.int64()), pa.array([0, 2**63 - 1, -(2**63)])]
    query_ids = [
        "7",
        "007",
        "+7",
        " 7",
        "7.0",
        "7\n",
        "-3",
        "-0",
        "0",
        "",
        None,
        *map(str, (2**63 - 1, 2**63, -(2**63))),
    ]
    assert lookup_ids(pa.array(query_ids), ids).tolist() == [
        0,
        -1,
        -1,
        -1,
        -1,
        -1,
        1,
        -1,
        2,
        -1,
        -1,
        3,
        -1,
        4,
    ]


@pytest.mark.parametrize(
    "query_ids",
    [
        np.array([7, 8, 7]),
        np.array([7, 2**64 - 1, 7], np.uint64),
        np.array([7.0, 7.5, 7.0]),
        np.array(["7", "x", "7"]),
        np.array([7, None, "7"], object),
        pa.array(["7", "07", "7"]).dictionary_encode(),
        pa.chunked_array([[7], [None, 7]]),
    ],
)
def test_lookup_accepts_every_array_type(query_ids):
    assert lookup_ids(query_ids, [pa.array(["007"]), pa.array(["a", "7"])]).tolist() == [2, -1, 2]
    assert lookup_ids(query_ids, [pa.array([1, 7])]).tolist() == [1, -1, 1]
    assert lookup_rows(query_ids, 8).tolist() == [7, -1, 7]


def test_sharded_lookup_matches_dict():
    rng = np.random.default_rng(0)
    ids = rng.permutation(1000)[:600]
    row_of = {id_: row for row, id_ in enumerate(ids)}
    for size in (0, 5, 2000):
        query_ids = rng.integers(1000, size=size)
        positions = lookup_ids(query_ids, (pa.array(chunk) for chunk in np.array_split(ids, 9)))
        assert positions.tolist() == [row_of.get(id_, -1) for id_ in query_ids]
