"""Id numbering, checked against Python's dict and int."""

import numpy as np
import pyarrow as pa
import pytest

from measureprop.partition.ids import dictionary
from measureprop.partition.ids.dictionary import IdDictionary, parse_plain_integers
from measureprop.partition.ids.ranks import RankIndex


@pytest.mark.parametrize("hashes_collide", [False, True])
def test_text_is_numbered_by_first_occurrence(monkeypatch, hashes_collide):
    if hashes_collide:
        monkeypatch.setattr(dictionary, "_hash_strings", lambda *arguments: arguments[-1].fill(2**64 - 1))
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(["a", "é", "\0"], size)) for size in rng.integers(20, size=1500)]
    table, expected = IdDictionary(), {}
    for size in (0, 1, 300, 2000 if hashes_collide else 40_000):
        rows = [[words[a], words[b]] for a, b in rng.integers(len(words), size=(size + 1, 2)).tolist()]
        columns = [pa.array(column)[1:] for column in zip(*rows, strict=True)]
        codes = [[expected.setdefault(word, len(expected)) for word in row] for row in rows[1:]]
        assert table.encode_columns(*columns).tolist() == codes
    assert table.get_ids().to_pylist() == list(expected)


def test_only_canonical_int64_text_is_parsed():
    numbers = [0, 7, -7, 10, 2**63 - 1, -(2**63)]
    assert parse_plain_integers(pa.array(map(str, numbers))).tolist() == numbers
    for text in (
        "007",
        "-0",
        "+7",
        "7.0",
        " 7",
        "",
        "-",
        "1e3",
        "٣",
        str(2**63),
        str(-(2**63) - 1),
        str(2**64 + 1),
    ):
        assert parse_plain_integers(pa.array(["1", text])) is None, text


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (0, 640), (-900, 2000), (2**63 - 500, 2**63), (-(2**63), 2**63)]
)
def test_rank_index_matches_numpy_unique(low, high):
    keys = np.random.default_rng(0).integers(low, high, 3000)
    distinct, inverse = np.unique(keys, return_inverse=True)
    ranks = RankIndex.from_chunks(
        lambda i: [keys.reshape(10, -1)[i]], 10, int(keys.min()), int(keys.max()), len(keys), 2**20
    )
    np.testing.assert_array_equal(ranks.rank_keys(keys), inverse)
    for start in (0, len(distinct) // 3):
        np.testing.assert_array_equal(ranks.select_keys(start, start + 200), distinct[start : start + 200])
