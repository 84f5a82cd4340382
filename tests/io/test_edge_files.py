import bz2
import gzip
import io
import json
import os
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_LINE_BYTES
from measureprop.io.readers.edges import create_edge_readers
from tests.io.helpers import read_edge_tuples, read_edges_and_report, save_file

CLEAN = "source,target,weight\nZoë,Bob Ray,0.5\nBob Ray,Cy,1250.25\nCy,Zoë,0\n"
EDGES = [("Zoë", "Bob Ray", 0.5), ("Bob Ray", "Cy", 1250.25), ("Cy", "Zoë", 0.0)]
BODY = CLEAN.partition("\n")[2]
FILE_VARIANTS = {
    "clean": CLEAN,
    "no header": BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1\xa0250"),
    "runs of spaces": CLEAN.replace("Bob Ray", '"Bob Ray"').replace(",", "   "),
    "padded": CLEAN.replace("Bob Ray", '"Bob Ray"').replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "comments": '# it\'s "made", by\n%hand\n' + CLEAN.replace("\nCy", "\n# a, b, c\nCy") + "#end\n",
    "commented header": "# " + CLEAN,
    "titles": "Friends,,\nExported 1 May, 2024\n\n" + CLEAN,
    "title as wide as the table": "#Friends, May, 2024\n" + CLEAN,
    "title, no header": "Our friends\n\n" + BODY,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nCy", "\n\n  \n,,\nCy") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "source,target,weight\n" + BODY.replace("\n", ",\n"),
    "concatenated files": CLEAN.replace("\nCy", "\nsource,target,weight\nCy"),
    "reversed columns": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "gephi": "Source,Target,Type,Id,Weight\n" + "".join(f"{u},{v},Directed,7,{w}\n" for u, v, w in EDGES),
    "neo4j": ":START_ID(P),role,:END_ID(P),weight:float\n" + "".join(f"{u},x,{v},{w}\n" for u, v, w in EDGES),
    "pandas index": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    "r row names": "source,target,weight\n"
    + "".join(f"{i},{u},{v},{w}\n" for i, (u, v, w) in enumerate(EDGES, 1)),
    "unused column in another encoding": CLEAN.encode().replace(b"\n", b",\x81\x41\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode("utf-16"), "zstd", asbytes=True),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_dialect_variants_yield_same_edges(tmp_path, variant):
    assert read_edge_tuples(save_file(tmp_path, FILE_VARIANTS[variant])) == EDGES


def test_ids_are_read_verbatim(tmp_path):
    ids = ["007", "7", "7.0", "NA", "null", "page#1", "#tag", "%", "=x", "'=x", '5" disk', '"Al" Y', "PAR1"]
    pairs = list(zip(ids, ids[1:] + ids[:1], strict=True))
    assert read_edge_tuples(save_file(tmp_path, "".join(f"{u},{v}\n" for u, v in pairs))) == pairs
    assert read_edge_tuples(save_file(tmp_path, '#a,#b\n"x,y","# z"\n')) == [("#a", "#b"), ("x,y", "# z")]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst\na,b\nb,c\n",
        "id_1,id_2\n0,1\n1,2\n",
        "id_1,id_2\nann,bob\nbob,cy\n",
        "von,nach\n0,1\n1,2\n",
        "From Node,To Node\nann,bob\nbob,cy\n",
        "person,friend\nann,bob\nbob,cy\n",
        "u v\na b\nb c\n",
    ],
)
def test_header_is_detected(tmp_path, text):
    edges, report = read_edges_and_report(save_file(tmp_path, text))
    assert len(edges) == 2
    assert report["header_lines"] == 1
    assert list(report["columns"].values())[:2] == report["header"]


@pytest.mark.parametrize(
    "text",
    [
        "e,f\na,b\nb,c\n",
        "from,to\nto,be\nbe,or\n",
        "u,v\nv,w\nw,x\n",
        "node1,node2\nnode3,node4\nnode4,node5\n",
        "alice,bob\ncarol,dave\nerin,frank\n",
        "hub,1\n2,3\n3,4\n",
        "source,target,1\na,b,2\nb,c,3\n",
        "0,1,2\n1,2,0.5\n2,0,0.5\n",
    ],
)
def test_first_edge_is_not_header(tmp_path, text):
    assert len(read_edge_tuples(save_file(tmp_path, text))) == 3


@pytest.mark.parametrize(
    "text",
    [
        "von,nach\nann,bob\nbob,cy\n",
        "source,target\ntarget,sink\n",
        "hub,root\n" + "".join(f"n{at},n{at + 1}\n" for at in range(900)) + "n3,hub\n",
    ],
    ids=["isolated edge", "recurring names", "names recurring after the sample"],
)
def test_ambiguous_first_row_requires_header_option(tmp_path, text):
    path = save_file(tmp_path, text)
    with pytest.raises(InputError, match="header=True or header=False"):
        read_edge_tuples(path)
    assert (
        len(read_edge_tuples(path, header=False))
        == len(read_edge_tuples(path, header=True)) + 1
        == text.count("\n")
    )


def test_non_weight_column_is_ignored_and_reported(tmp_path, caplog):
    path = save_file(tmp_path, "src,dst,relationship,cost\na,b,ROAD,46\n")
    edges, report = read_edges_and_report(path)
    assert (edges, report["ignored_columns"]) == ([("a", "b")], ["relationship", "cost"])
    assert "'cost'" in caplog.text
    assert (
        read_edge_tuples(path, weight="COST")
        == read_edge_tuples(path, source=1, target="2", weight=4)
        == [("a", "b", 46)]
    )
    assert read_edge_tuples(save_file(tmp_path, "# src dst time\n1 2 5\n")) == [("1", "2")]
    assert read_edge_tuples(save_file(tmp_path, "% konect\n1 2 3  1082040961\n")) == [("1", "2", 3)]
    assert read_edge_tuples(save_file(tmp_path, "1 2 -3\n"), unweighted=True) == [("1", "2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(f"a,b,1\nb,c,{w}\n", "line 2: the weight") for w in ("nan", "inf", "-0.3", "", "n/a", "1e999")],
        ("a,b,n/a\nb,c,1\nc,a,2\n", "line 1: the weight 'n/a'"),
        ("a,b\nb,c,d\nc,d\n", "line 2: .* has 3 cell"),
        ("a,b\nb\nc,d\n", "line 2: .* has 1 cell"),
        ("a\nb,c\nc,d\n", "line 1: .* has 1 cell"),
        ("source,target\na,b,0\nb,c,5\n", "line 2: .* has 3 cell"),
        ("a,b\n\n,c\n", "line 3: the source is empty"),
        ('a,b\n"b,c\nc,d\n', "line 2: a quote is never closed"),
        ('a,b\n"b,c\nc",d\n', "line 2: a quote that opens here"),
        ('"a,b\n', "line 1: a quote is never closed"),
        ("a,b\nb,c\0\nc,d\n", "line 2: .*NUL"),
        ("1,2\n#2,3\n3,4\n", "line 2: .*comment"),
        ("#REF!,2\n2,3\n3,4\n", "line 1: .*comment"),
        ('a,b,"1,250"\nb,c,2\n', "line 1: .*decimal"),
        ("a;b;0,5\nb;c;1.250\n", "line 2: .*decimal"),
        ("1 2 3 4\n2 1\n3 1\n", "format='adjacency'"),
        ("1 2 1082040961\n2 3 1082155839\n", "timestamps or weights.*unweighted"),
        ("ann knows bob\nbob knows cy\n", "source="),
        ("x,y,z\n1,2,3\n", "'x', 'y', 'z'.*weight="),
        ("source,src,target\n1,2,3\n", "several columns.*source="),
        ("target,weight\na,1\n", "source="),
        ("1,2.0\n2,3.0\n", "written like '2.0'"),
        ("a\nb\n", "two columns"),
        ("a,b\nb,あ、\n".encode("shift_jis"), "line 2: .*encoding"),
        ("a,b\n".encode("utf-16-le"), "encoding='utf-16-le'"),
        ("a,b\n".encode("utf-16")[:-1], "cannot be decoded"),
        (gzip.compress(os.urandom(50_000).hex().encode())[:-99], "truncated"),
        (pickle.dumps([1]), "pickle"),
        ('{"nodes": []}', "JSON"),
        ("a,b\n" + "c" * 2 * MAX_LINE_BYTES, "line 2: longer than"),
        ("c" * (MAX_LINE_BYTES + 9) + ",d\n", "line 1: longer than"),
        ('a,b\n"' + "c,d\n" * (MAX_LINE_BYTES // 3), "line 2: longer than"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_edge_tuples(save_file(tmp_path, content))


def test_options_override_detection(tmp_path):
    assert read_edge_tuples(save_file(tmp_path, CLEAN.encode("mac_roman")), encoding="mac_roman") == EDGES
    assert read_edge_tuples(save_file(tmp_path, "a:b\n"), separator=":") == [("a", "b")]
    path = save_file(tmp_path, "1,2\n#2,3\n")
    assert (len(read_edge_tuples(path, comment="#")), len(read_edge_tuples(path, comment="none"))) == (1, 2)
    path = save_file(tmp_path, "a\tb\t1,250\n")
    assert [read_edge_tuples(path, decimal=mark)[0][2] for mark in ".,"] == [1250, 1.25]


@pytest.mark.parametrize("last", ["7,8,-1", "7,8", "7,,1"])
def test_error_in_later_batch_reports_line_number(tmp_path, last):
    rows = "123456,654321,0.5\n" * 500_000
    path = save_file(tmp_path, f"# made\nsrc,dst,weight\n{rows}\n# more\n{rows}{last}\n1,2,3\n")
    with pytest.raises(InputError, match="line 1000005:"):
        sum(1 for _ in create_edge_readers(path)[0].iter_batches())


def test_file_without_rows_has_no_edges(tmp_path):
    for text in ("", "\n\n", "# nothing\n", "source,target\n", "source,target,weight\n"):
        assert read_edge_tuples(save_file(tmp_path, text)) == []


def test_globs_and_lists_yield_one_picklable_reader_per_file(tmp_path, monkeypatch):
    paths = [save_file(tmp_path, f"{index},9\n", f"e[{index}].csv") for index in range(2)]
    assert read_edge_tuples([*paths, paths[0]]) == [("0", "9"), ("1", "9")]
    monkeypatch.chdir(tmp_path)
    readers = pickle.loads(pickle.dumps(create_edge_readers("e*.csv")))
    monkeypatch.chdir("..")
    assert [(reader.size_bytes, len(list(reader.iter_batches()))) for reader in readers] == [(4, 1), (4, 1)]
    assert json.loads(json.dumps(readers[0].report))["edges"] == 1
    for source, message in ((tmp_path / "*.tsv", "no such file"), (tmp_path, "directory without Parquet")):
        with pytest.raises(InputError, match=message):
            create_edge_readers(source)


@pytest.mark.parametrize("variant", ["clean", "gzip"])
def test_standard_input_is_read(tmp_path, monkeypatch, variant):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(save_file(tmp_path, FILE_VARIANTS[variant]).read_bytes()))
    )
    assert read_edge_tuples("-") == EDGES


def test_files_are_read_and_written_without_importing_pandas(tmp_path):
    script = """
import sys, pyarrow as pa
from measureprop.io.readers import edges, seeds
from measureprop.io.writers import output
(batch,) = edges.create_edge_readers("table.csv")[0].iter_batches()
for name in ("out.csv.gz", "out.parquet"):
    rows = pa.record_batch([batch.source, batch.target.dictionary_encode()], ["id", "label"])
    output.write_table([rows], name)
    assert len(seeds.read_seeds(name).ids) == 3
seeds.read_seeds({1: {"a": 1, "b": 2}})
assert "pandas" not in sys.modules
"""
    save_file(tmp_path, FILE_VARIANTS["decimal commas"] + "# end\n")
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_long_runs_of_skipped_lines_are_counted(tmp_path):
    text = "# note\n" * 200_000 + "\n" * 1_500_000 + ",\n" * 1000 + "a,b\nb,c\n" + "\n" * 1000
    edges, report = read_edges_and_report(save_file(tmp_path, text))
    assert (edges, report["comment_lines"], report["blank_lines"]) == (
        [("a", "b"), ("b", "c")],
        200_000,
        1_502_000,
    )


def test_quotes_in_networkx_attributes_are_ignored(tmp_path):
    text = """a b {'name': "it's a", 'weight': 2}\nb c" {'size': '5 "x'}\n"""
    assert read_edge_tuples(save_file(tmp_path, text)) == [("a", "b", 2), ("b", 'c"', 1)]
