"""The options of the output table, against pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import measureprop as mp
from measureprop.io.writers import parquet
from measureprop.results import table as table_module
from tests.daily.graphs import list_edges, make_communities, run_command, write_csv

MATRIX, TRUTH = make_communities()
EDGES = [*list_edges(MATRIX), ("u", "v", 1.0)]
SEEDS = {f"n{i}": "abc"[TRUTH[i]] for i in range(12)}
NOTES = pd.DataFrame(
    {"text": [f"note {i}" for i in range(200)], "id": [f"n{i}" for i in range(200)], "label": 7}
)[::-1]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return mp.propagate(mp.build(EDGES, tmp_path_factory.mktemp("review") / "graph.zarr", shards=4), SEEDS)


@pytest.mark.parametrize("options", [{}, {"keep": 2}, {"multi_label": True}], ids=str)
def test_top_holds_each_class_highest_scores(options):
    result = mp.propagate(EDGES, SEEDS, shards=3, **options)
    table = result.to_pandas(top=9)
    is_candidate = np.isin(result.status, ["inferred", "undecided"])
    for y, label in enumerate("abc"):
        rows = table[table["top_class"] == label]
        expected = np.sort(result.scores[is_candidate, y])[::-1][:9]
        np.testing.assert_allclose(rows["class_score"], expected, rtol=1e-6)
        np.testing.assert_allclose(
            pd.Series(result.scores[:, y], result.ids)[rows["id"]], expected, rtol=1e-6
        )
        assert rows["rank"].tolist() == list(range(1, 10))
    assert result.to_pandas(top=9, top_class="b")["id"].tolist() == table["id"][9:18].tolist()


def test_class_scores_are_named_columns(result):
    np.testing.assert_allclose(
        result.to_pandas(class_scores=True)[["score_a", "score_b", "score_c"]], result.scores
    )


@pytest.mark.parametrize("options", [{}, {"top": 30}])
def test_carried_columns_match_a_left_join(result, options):
    table = result.to_pandas(carry_from=NOTES, **options)
    expected = result.to_pandas(**options).merge(
        NOTES.rename(columns={"label": "input_label"}), "left", on="id"
    )
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_multi_label_rows_carry_their_nodes_columns():
    table = mp.propagate(EDGES, SEEDS | {"n0": ["a", "b"]}, multi_label=True).to_pandas(
        carry="text", carry_from=NOTES
    )
    assert table["text"][table["id"] == "n0"].tolist() == ["note 0"] * 2


def test_vector_table_supplies_its_text(tmp_path):
    rows = [("=1+1", 0), ("low one", 1), ("high", 100), ("high one", 101)]
    vectors, seeds = (
        write_csv(tmp_path / "vectors.csv", "text,x", rows),
        write_csv(tmp_path / "seeds.csv", "id,label", [(0, "a"), (2, "b")]),
    )
    outcome = run_command(
        "label", "--vectors", vectors, "--ignore-columns", "text", "--seeds", seeds, "--carry", "text"
    )
    assert [line.split(",")[-1] for line in outcome.stdout.splitlines()] == [
        "text",
        "'=1+1",
        "low one",
        "high",
        "high one",
    ]


def test_typed_node_table_is_joined_by_type():
    edge_options = mp.EdgeOptions(node_types=("user", "movie"))
    ranking = mp.rank([(1, 1), (2, 1), (2, 2)], [("user", 1)], edge_options=edge_options)
    by_name = ranking.to_pandas(carry_from=pd.DataFrame({"title": ["Up", "It"], "movieId": [1, 2]}))
    assert by_name["title"].fillna("").tolist() == ["", "Up", "", "It"]
    by_column = ranking.to_pandas(
        carry_from=pd.DataFrame({"id": [2, 2], "node_type": ["movie", "user"], "x": [5, 6]}), top=3
    )
    assert by_column["x"].fillna(0).tolist() == [0, 6, 5]
    with pytest.raises(mp.InputError, match="Add a column node_type"):
        ranking.to_pandas(carry_from=pd.DataFrame({"id": [2], "x": [5]}))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_dask_frame_has_the_rows_of_the_table(result, is_streamed, monkeypatch, client):
    expected = result.to_pandas(carry_from=NOTES)
    monkeypatch.setattr(table_module, "MAX_SORTED_ROWS", 10 if is_streamed else 10**6)
    frame = result.to_dask(carry_from=NOTES)
    assert frame.npartitions == 4
    actual, expected = (
        table.set_index("id").sort_index().to_csv() for table in (client.compute(frame).result(), expected)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 3, "top_class": "z"}, "the classes are a, b, c"),
        ({"top_class": "a"}, "needs top"),
        ({"carry": "text"}, "needs carry_from"),
        ({"carry": "txt", "carry_from": NOTES}, "no single column is 'txt'"),
        ({"carry_from": pd.concat([NOTES, NOTES[:1]])}, "several rows for the id 'n199'"),
        ({"top_k": 2}, "no option top_k"),
    ],
)
def test_invalid_options_are_refused(result, options, message):
    with pytest.raises(mp.InputError, match=message):
        result.to_arrow(**options)


def test_carried_file_is_checked_before_the_solve_and_never_overwritten(result, tmp_path):
    NOTES.to_csv(path := tmp_path / "notes.csv", index=False)
    with pytest.raises(mp.InputError, match="no single column is 'txt'"):
        mp.propagate(EDGES, SEEDS, carry="txt", carry_from=path, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(mp.InputError, match="is, or lies within, the input"):
        result.write(path, carry_from=path)


def test_dask_reads_parquet_output_in_partitions(result, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 100)
    directory, expected = f"{tmp_path}/parts.parquet/", result.to_pandas().to_csv(index=False)
    result.write(directory)
    result.write(tmp_path / "single.parquet")
    for frame in (
        dd.read_parquet(directory),
        dd.read_parquet(tmp_path / "single.parquet", split_row_groups=True),
    ):
        assert frame.npartitions == 3 and frame.compute(scheduler="sync").to_csv(index=False) == expected
    result.write(directory, top=2)
    assert len(pd.read_parquet(directory)) == 6 and len(list(tmp_path.iterdir())) == 2
    (tmp_path / "parts.parquet" / "mine.txt").write_text("keep")
    with pytest.raises(mp.InputError, match="not an earlier output directory"):
        result.write(directory)
