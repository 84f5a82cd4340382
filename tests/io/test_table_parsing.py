"""Property tests of the text reader, with tiny chunks so that chunk boundaries fall at every offset."""

import contextlib
import csv
import io
import re
from collections import Counter
from random import Random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from measureprop.core.errors import InputError
from measureprop.io.options import TableOptions
from measureprop.io.tables import decoding, text_table
from measureprop.io.tables.formats import open_table
from measureprop.io.tables.records import CommentSyntax, split_records
from tests.io.helpers import read_edges_and_report, read_seed_tuples, save_file

FAST_SETTINGS = settings(max_examples=200, deadline=None, derandomize=True, database=None)
CELL = st.text("ab0é\"',;|\t #%", min_size=1, max_size=4).map(str.strip).filter(bool)
TOKENS = [*'ab12,,;\t  \n\n\n\r""#%.-\0é', "source", "target", "id", "label", "0,5", "{}", "sep=;\n"]
PREFIXES = [
    "",
    "",
    "a,b\n",
    "1 2 3\n",
    "id;label\n",
    "%%MatrixMarket matrix coordinate real general\n2 2 1\n",
]


@contextlib.contextmanager
def use_small_chunks(size_bytes):
    with (
        mock.patch.object(decoding, "CHUNK_BYTES", size_bytes),
        mock.patch.multiple(text_table, BATCH_BYTES=2 * size_bytes, HEAD_BYTES=1),
    ):
        yield


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("parsing")


@FAST_SETTINGS
@given(
    rows=st.lists(
        st.tuples(CELL, CELL, st.sampled_from(["x", "two\nlines", '"\r\n'])), min_size=1, max_size=8
    ),
    separator=st.sampled_from(",;\t| "),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    filler=st.sampled_from(["", "\n", '# a "note\n']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    size_bytes=st.integers(3, 60),
)
def test_csv_module_output_round_trips_with_line_numbers(
    directory, rows, separator, ending, filler, encoding, size_bytes
):
    file, lines = io.StringIO(), []
    csv.writer(file, delimiter=separator, lineterminator=ending).writerow(["u", "v", "note"])
    for row in rows:
        lines.append(len(file.getvalue().splitlines()) + 1)
        needs_quotes = row[0][0] in "#%" or "\t" in "".join(row) or "\n" in row[2]
        quoting = csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting).writerow(row)
        file.write(filler)
    path = save_file(directory, file.getvalue().encode(encoding))
    with (
        use_small_chunks(size_bytes),
        open_table(path, TableOptions(header=True, separator=separator)) as table,
    ):
        actual = [
            (line, u.as_py(), v.as_py())
            for batch in table.iter_batches([0, 1])
            for line, u, v in zip(batch.lines, *batch.columns, strict=True)
        ]
    assert actual == [(line, *row[:2]) for line, row in zip(lines, rows, strict=True)]
    assert table.report["lines"] == len(file.getvalue().splitlines())


@FAST_SETTINGS
@given(st.lists(st.sampled_from([*'a"" \t,,\n\r\x01', "12345678"]), max_size=16), st.sampled_from(",\t "))
def test_tokenizer_matches_regex_reference(tokens, separator):
    data = "".join(tokens).encode() + b"\n"
    records = split_records(data, separator, CommentSyntax())
    actual = [records[index][:2] for index in range(len(records))]
    stripped = [(cells and [cell.strip() for cell in cells], raw) for cells, raw in actual]
    assert stripped == list(split_records_by_regex(data, separator))


def split_records_by_regex(data, separator):
    delimiters, pad = {" ": (" \t", "[ \t]*+"), "\t": ("\t", " *+"), ",": (",", "[ \t]*+")}[separator]
    plain = f'(?:"[^"{delimiters}\r\n]*+"(?!")|(?!"))[^{delimiters}\r\n]*+'
    after = f"{pad}(\r\n?|\n)|{pad * (separator != ' ')}[{delimiters}]"
    cell = re.compile(f'{pad}(?:"((?:[^"]|"")*+)"|({plain}))(?:{after})'.encode())
    while data:
        cells, index, line = [], 0, data.splitlines(keepends=True)[0]
        while match := cell.match(data, index):
            cells.append((match[2] or (match[1] or b"").replace(b'""', b'"')).strip())
            index = match.end()
            if match[3]:
                break
        raw = data[:index] if match else line
        yield ([] if separator == " " and raw.isspace() else cells) if match else None, raw
        data = data[len(raw) :]


def test_random_file_is_rejected_or_fully_counted(directory):
    random, file_count, accepted_counts = Random(0), 400, Counter()
    for _ in range(file_count):
        noise = "".join(random.choices(TOKENS, k=random.randrange(random.choice([6, 26]))))
        content = (random.choice(PREFIXES) + noise).encode() + random.randbytes(random.choice([0, 0, 1, 2]))
        path, format = save_file(directory, content), random.choice([None, None, "adjacency"])
        with contextlib.suppress(InputError):
            edges, report = read_edges_and_report(path, format=format)
            assert report["lines"] == len(content.splitlines()), content
            assert all(u and v for u, v, *_ in edges), content
            assert format or len(edges) == report["rows"], content
            accepted_counts[format or "edges"] += bool(edges)
        with contextlib.suppress(InputError):
            seeds = read_seed_tuples(path)
            assert all(id_ and label for id_, label, _ in seeds), content
            accepted_counts["seeds"] += bool(seeds)
    for kind in ("edges", "adjacency", "seeds"):
        assert 10 <= accepted_counts[kind] <= file_count // 2, accepted_counts


@pytest.mark.parametrize("header", ["", "id;x;y\n", ";0;1\n", "id;0;1\n"])
def test_vector_table_yields_ids_and_numbers(tmp_path, header):
    with open_table(save_file(tmp_path, header + "a;0,5;-1e3\nb;2;1,25\n")) as table:
        (rows,) = table.iter_batches(range(table.width))
    assert (table.names is not None, rows.parse_ids(0).to_pylist()) == (bool(header), ["a", "b"])
    assert [rows.parse_numbers(1).tolist(), rows.parse_numbers(2).tolist()] == [[0.5, 2], [-1000, 1.25]]
