import traceback

import pyarrow as pa
import pytest

import measureprop as mp
from measureprop.core.errors import InputError
from measureprop.io.readers.edges import create_edge_readers
from measureprop.io.writers.output import check_output, open_atomic, write_table
from tests.io.helpers import read_edge_tuples

BATCH = pa.record_batch({"source": ["a", "b"], "target": ["b", "c"]})
EDGES = [("a", "b"), ("b", "c")]


def test_s3_tables_round_trip_by_name_glob_and_directory(s3_url):
    for name in ("e.csv.gz", "parts/0.parquet", "parts/1.parquet"):
        write_table([BATCH], f"{s3_url}/{name}")
    assert read_edge_tuples(f"{s3_url}/e.csv.gz") == EDGES
    assert read_edge_tuples(f"{s3_url}/parts") == read_edge_tuples(f"{s3_url}/parts/*.parquet") == 2 * EDGES
    with pytest.raises(InputError, match="the input"):
        check_output(f"{s3_url}/parts/1.parquet", [f"{s3_url}/parts/*.parquet"])
    with pytest.raises(InputError, match="bucket"):
        check_output("s3://measureprop-absent/o.csv")


def test_failed_write_creates_no_s3_object(s3_url):
    with pytest.raises(KeyboardInterrupt), open_atomic(f"{s3_url}/o.csv") as file:
        file.write(b"a,b\n")
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="no such file"):
        create_edge_readers(f"{s3_url}/o.csv")


def test_signed_urls_are_not_stored(s3_url, tmp_path):
    import s3fs

    s3 = s3fs.S3FileSystem()
    s3.pipe({f"{s3_url}/e.csv": b"source,target\na,b\nb,c\n", f"{s3_url}/s.csv": b"id,label\na,cat\nc,dog\n"})
    edges, seeds = (s3.sign(f"{s3_url}/{name}") for name in ("e.csv", "s.csv"))
    assert "Signature=" in edges
    assert mp.propagate(edges, seeds, run_dir=tmp_path).labels.tolist() == ["cat", None, "dog"]
    assert not [file for file in tmp_path.rglob("*.json") if "Signature" in file.read_text()]


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEYID:TOPSECRET@measureprop-tests/x.csv",
        "s3://KEYID:TOPSECRET/TOPSECRET+@measureprop-tests/x.zarr",
        "http://KEYID:TOPSECRET@127.0.0.1:{port}/measureprop-tests/x.csv",
        "http://127.0.0.1:{port}/measureprop-tests/x.csv?Credential=KEYID&Signature=TOPSECRET",
    ],
)
@pytest.mark.parametrize("role", ["graph", "seeds", "run_dir", "params", "start_from", "output"])
def test_errors_omit_credentials(s3_bucket, s3_port, url, role):
    url, arguments = url.format(port=s3_port), {"graph": EDGES, "seeds": {"a": "cat"}}
    with pytest.raises(mp.MeasurepropError) as error:
        mp.propagate(**arguments).write(url) if role == "output" else mp.propagate(**arguments | {role: url})
    text = "".join(traceback.format_exception(error.value))
    assert "KEYID" not in text and "TOPSECRET" not in text
