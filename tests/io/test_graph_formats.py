import gzip
import random

import networkx as nx
import pytest

from measureprop.core.errors import InputError
from measureprop.io.readers.formats import documents
from measureprop.io.tables import decoding
from tests.io.helpers import read_batches, read_edge_tuples, read_edges_and_report, read_node_ids, save_file

WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml, "net": nx.write_pajek}
GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
VERTICES = '*Vertices 4\n1 "oak tree" 0.1 0.2 box\n2 "yew"\n3 fir\n4 "box"\n'


def read_directed_weights(path, **options):
    """Return ``{(source, target): weight}`` as a directed build receives it, with ids as text."""
    edges = [
        ((str(source), str(target)), 1.0 if batch.weight is None else batch.weight[index])
        for batch in read_batches(path, directed=True, **options)
        for index, (source, target) in enumerate(
            zip(batch.source.to_pylist(), batch.target.to_pylist(), strict=True)
        )
    ]
    assert len(dict(edges)) == len(edges)
    return dict(edges)


def get_directed_weights(graph):
    return {(str(u), str(v)): weight for u, v, weight in graph.to_directed().edges(data="weight", default=1)}


def make_random_graph(seed, n_nodes=30, directed=False):
    graph, generator = nx.gnm_random_graph(n_nodes, 2 * n_nodes, seed, directed), random.Random(seed)
    nx.set_edge_attributes(graph, {edge: generator.randint(1, 9) for edge in graph.edges}, "weight")
    graph.add_nodes_from([n_nodes, n_nodes + 1])
    return nx.relabel_nodes(graph, lambda node: node + 1)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("extension", WRITERS)
def test_graph_written_by_networkx_round_trips(tmp_path, extension, directed):
    graph = nx.relabel_nodes(make_random_graph(0, directed=directed), "Zoë {}".format)
    WRITERS[extension](graph, tmp_path / f"g.{extension}")
    compressed = save_file(tmp_path, gzip.compress((tmp_path / f"g.{extension}").read_bytes()), "g.txt.gz")
    assert read_directed_weights(compressed) == get_directed_weights(graph)
    assert read_node_ids(compressed) == list(graph)
    assert set(read_directed_weights(compressed, unweighted=True).values()) == {1}
    with pytest.raises(InputError, match=r"Omit EdgeOptions\(format="):
        read_batches(compressed, format="adjacency")
    with pytest.raises(InputError, match="one id space"):
        read_batches(compressed, node_types=("a", "b"))


def test_graphml_default_weight_and_utf16_are_read(tmp_path):
    key = '<key id="k" for="edge" attr.name="strength" attr.type="double"><default>2</default></key>'
    edges = '<edge source="a" target="b"/><edge source="b" target="c"><data key="k">5</data></edge>'
    text = "<!-- note -->" + GRAPHML.format(f'{key}<graph edgedefault="directed">{edges}</graph>')
    edges, report = read_edges_and_report(save_file(tmp_path, text.encode("utf-16")))
    assert (edges, report["columns"]) == ([("a", "b", 2), ("b", "c", 5)], {"weight": "strength"})


def test_gml_accepts_repeated_edges_and_labels(tmp_path, caplog):
    nodes = 'node [ id 7 label "x" ] node [ id 8 label "x" ]'
    text = (
        f'Creator "A. N. Other"\ngraph\n[\n{nodes}\n'
        + "edge [ source 7 target 8 value 3 cost 4 ]\n" * 2
        + "]\n"
    )
    assert read_edge_tuples(save_file(tmp_path, text)) == [(7, 8, 3), (7, 8, 3)]
    assert "repeated node labels" in caplog.text
    assert read_edge_tuples(save_file(tmp_path, text), weight="cost")[0] == (7, 8, 4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            VERTICES + "*Edges\n1 2 9 c Red\n2 3 c Blue\n",
            {("oak tree", "yew"): 9, ("yew", "oak tree"): 9, ("yew", "fir"): 1, ("fir", "yew"): 1},
        ),
        (
            VERTICES + '*Arcs :1 "likes"\n2 3 2\n% note\n\n*Edges\n3 4\n',
            {("yew", "fir"): 2, ("fir", "box"): 1, ("box", "fir"): 1},
        ),
        ("% note\n*Network n\n" + VERTICES + "*Arcslist\n2 3 4\n3\n", {("yew", "fir"): 1, ("yew", "box"): 1}),
        ("*vertices 3\r\n*arcs\r\n1 3\r\n", {("1", "3"): 1}),
        ('*Vertices 2\n1 "x"\n2 "x"\n*Matrix\n0 2\n0 0\n', {("1", "2"): 2}),
        ("*Vertices 3 1\n*Matrix\n0 4\n", {("1", "3"): 4}),
    ],
)
def test_pajek_sections_are_read(tmp_path, text, expected):
    assert read_directed_weights(save_file(tmp_path, text)) == expected


def format_metis(graph, code):
    node_values = {"": [], "1": [], "10": [5], "011 2": [5, 0], "111": [3, 1]}[code]
    has_weights = code[:3].strip().endswith("1")
    lines = [f"% comment\n{len(graph)} {graph.number_of_edges()} {code}"]
    for node in sorted(graph):
        cells = [
            cell for other, data in graph[node].items() for cell in (other, data["weight"])[: 1 + has_weights]
        ]
        lines.append(" ".join(map(str, node_values + cells)))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("name", ["g.graph", "g.txt"])
@pytest.mark.parametrize("code", ["", "1", "10", "011 2", "111"])
@pytest.mark.parametrize("n_nodes", [12, 1500])
def test_metis_graph_is_detected(tmp_path, name, code, n_nodes):
    graph = make_random_graph(len(code), n_nodes)
    expected = get_directed_weights(graph)
    path = save_file(tmp_path, format_metis(graph, code), name)
    assert read_directed_weights(path) == (dict.fromkeys(expected, 1) if code in ("", "10") else expected)
    assert read_node_ids(path) == sorted(graph)


def test_metis_lines_are_counted_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 64)
    graph = make_random_graph(3)
    path = save_file(tmp_path, format_metis(graph, "1"))
    assert read_directed_weights(path, format="metis") == get_directed_weights(graph)


@pytest.mark.parametrize("name", ["g.graph", "g.txt"])
def test_edge_list_is_not_metis(tmp_path, name):
    for seed in range(40):
        generator = random.Random(seed)
        edges = [tuple(map(str, generator.sample(range(1, 9), 2))) for _ in range(generator.randint(3, 9))]
        path = save_file(tmp_path, "".join(f"{u} {v}\n" for u, v in edges), name)
        assert read_edge_tuples(path) == edges


@pytest.mark.parametrize(
    ("text", "first"), [("a pp b c\nd\nb pd a\n", "a"), ("a 1\tbinds to\tb\tc\nd\nb\tpd\ta 1\n", "a 1")]
)
def test_sif_is_read_by_extension(tmp_path, text, first):
    path = save_file(tmp_path, text, "g.sif")
    assert read_edge_tuples(path) == [(first, "b"), (first, "c"), ("b", first)]
    assert read_node_ids(path) == [first, "d", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "%%MatrixMarket matrix coordinate integer symmetric\n3 3 3\n2 1 4\n3 2 5\n3 3 6\n",
        "% sym positive\n% 3 3 3\n1 2 4 900\n2 3 5 901\n3 3 6 902\n",
    ],
)
def test_symmetric_file_is_mirrored_only_for_directed_graph(tmp_path, text):
    expected = {("1", "2"): 4, ("2", "1"): 4, ("2", "3"): 5, ("3", "2"): 5, ("3", "3"): 6}
    assert read_directed_weights(save_file(tmp_path, text)) == expected
    assert len(read_edge_tuples(save_file(tmp_path, text))) == 3
    asymmetric = text.replace("symmetric", "general").replace("% sym", "% asym")
    assert len(read_directed_weights(save_file(tmp_path, asymmetric))) == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.xml", '<!DOCTYPE g [<!ENTITY a "b"><!ENTITY c "&a;&a;">]>' + GRAPHML.format("&c;"), "XML entity"),
        ("g.xml", GRAPHML.format("<graph>"), "not a valid GraphML"),
        ("g.xml", GRAPHML.format('<graph><edge source="a" target="b"/></graph>' * 2), "only 1 can be read"),
        ("g.xml", '<?xml version="1.0"?><table/>', "XML or HTML"),
        ("g.gml", "graph [\n node [ id 1 ]\n edge [ source 1 target 2 ]\n]\n", "not a valid GML"),
        ("g.net", "*Vertices 2\n*Edges\n1 3\n", "line 3: the index '3'"),
        ("g.net", "*Vertices 2\n*Edges\n1 2 -1\n", "line 3: the weight"),
        ("g.net", "*Vertices 2\n*Edges\n1 2\n*Vertices 2\n", "line 4: a second"),
        ("g.net", "*Vertices 999999999\n*Edges\n1 2\n", "the limit"),
        ("g.graph", "4 4\n2 4\n1 3\n2 4\n", "declares 4 edges"),
        ("g.metis", "2 1 1\n2 5\n1\n", "line 3: the neighbor '1' has no weight"),
        ("g.metis", "2 1\n2\n1\n1\n", "line 4: .* only 2 nodes"),
        ("g.sif", "a pp b\nb pp\n", "line 2: the relation"),
        ("g.dot", "digraph G {\n a -> b\n}\n", "DOT"),
        ("g.txt", "c made by hand\np edge 3 2\ne 1 2\ne 2 3\n", "DIMACS"),
        ("g.txt", "dl n=3\nformat=edgelist1\ndata:\n1 2\n", "UCINET"),
        ("g.txt", "1 2 5\n2 3\n3 4 7\n", "line 2"),
        ("g.txt", "a b 0.5 x\nb c 0.5\nc d 0.5\n", "line 1"),
    ],
)
def test_invalid_graph_file_is_rejected_without_misleading_advice(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read_batches(save_file(tmp_path, text, name))
    assert "adjacency" not in str(caught.value)


def test_document_above_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 50)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_batches(save_file(tmp_path, GRAPHML.format("<graph/>")))
