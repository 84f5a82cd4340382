"""GraphML, GEXF and GML, which networkx parses in memory."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.io.columns.edges import warn_unweighted
from measureprop.io.columns.roles import EDGE_WEIGHT, ColumnRoles
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat, can_labels_be_ids
from measureprop.io.readers.graph_objects import take_endpoints
from measureprop.io.tables.decoding import CHUNK_BYTES
from measureprop.io.tables.headers import is_number
from measureprop.io.tables.rows import RowBatch
from measureprop.io.tables.typed_table import convert_python_ids, to_arrow

MAX_DOCUMENT_BYTES = 200 * 10**6

_GML_START = re.compile(rb'(?:\s|#[^\r\n]*+|[A-Za-z]++\s++(?:"[^"]*+"|[\d.]++))*+graph\s*\[')


def _has_root_element(file: EdgeFile, element: str) -> bool:
    text = file.magic.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").lstrip()  # Also for UTF-16.
    return text.startswith(b"<") and re.search(rb"<(\w+:)?%b[\s>]" % element.encode(), text) is not None


def _read_document(name: str, chunks: Iterable[bytes]) -> bytes:
    document = io.BytesIO()
    for chunk in chunks:
        if document.write(chunk) and document.tell() > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{name} exceeds the limit of {format_bytes(MAX_DOCUMENT_BYTES)} for its format. "
                "Export its edges as CSV or Parquet."
            )
    return document.getvalue()


def _parse_xml(file: EdgeFile, read_graph: Callable[[io.BytesIO], Any]) -> Any:
    """Return the graph, after a pass that rejects entity declarations and counts the edges."""
    document = _read_document(file.name, iter(lambda: file.stream.read(CHUNK_BYTES), b""))
    element_counts = Counter[str]()

    def reject_entity(*declaration: Any) -> NoReturn:
        raise InputError(f"{file.name} declares an XML entity, which is never expanded. Export it again.")

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.EntityDeclHandler = reject_entity
    parser.StartElementHandler = lambda name, _: element_counts.update([name.rpartition(" ")[2]])
    parser.Parse(document, True)
    graph = read_graph(io.BytesIO(document))
    if graph.number_of_edges() < element_counts["edge"]:
        raise InputError(
            f"{file.name} has {element_counts['edge']:,} edges, of which only "
            f"{graph.number_of_edges():,} can be read. Export one graph, without nesting or equal edge ids."
        )
    return graph


def _parse_graphml(file: EdgeFile) -> Any:
    import networkx

    return _parse_xml(file, lambda document: networkx.read_graphml(document, force_multigraph=True))


def _parse_gexf(file: EdgeFile) -> Any:
    import networkx

    return _parse_xml(file, networkx.read_gexf)


def _parse_gml(file: EdgeFile) -> Any:
    """Return the graph, whose nodes are their labels if these are distinct, or else their ids."""
    import networkx

    document = _read_document(file.name, file.iter_chunks())
    start = next(_GML_START.finditer(document)).end()
    # networkx rejects repeated edges unless the file declares a multigraph.
    graph = networkx.parse_gml((document[:start] + b" multigraph 1 " + document[start:]).decode(), label=None)
    labels = dict(graph.nodes(data="label"))
    graph.graph["ids"] = labels if can_labels_be_ids(file.name, list(labels.values())) else {}
    return graph


def _select_weight_attribute(file: EdgeFile, attributes: list[dict[str, Any]]) -> str | None:
    """Return the attribute that the options select, or else the one whose name implies weights."""
    if file.options.unweighted:
        return None
    values = {name: value for edge in reversed(attributes) for name, value in edge.items() if name != "id"}
    columns = ColumnRoles(file.name, list(values), len(values))
    columns.assign_selected(EDGE_WEIGHT, file.options.weight)
    columns.assign_by_name(EDGE_WEIGHT, EDGE_WEIGHT.tiers[:1])
    columns.excluded |= {index for index, value in enumerate(values.values()) if not is_number(str(value))}
    columns.assign_by_name(EDGE_WEIGHT)
    if EDGE_WEIGHT in columns.indices:
        return columns.get_name(columns.indices[EDGE_WEIGHT])
    if numeric_columns := columns.select_free(range(columns.width)):
        warn_unweighted(columns, numeric_columns)
    return None


def _create_format(
    name: str, matches_file: Callable[[EdgeFile], bool], parse_graph: Callable[[EdgeFile], Any]
) -> EdgeFormat:
    def read_batches(file: EdgeFile) -> Iterator[EdgeBatch]:
        try:
            with warnings.catch_warnings(action="ignore"):  # The warnings concern ports and attribute types.
                graph = parse_graph(file)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # The parsers raise many exception types.
            raise InputError(
                f"{file.name} is not a valid {name} file: {error!r:.200}. Export it again."
            ) from None
        file.report.update(format=name.lower(), header=None, rows=graph.number_of_edges(), nodes=len(graph))
        return _iter_graph_batches(file, graph)

    return EdgeFormat(name, matches_file, read_batches, has_signature=True)


def _iter_graph_batches(file: EdgeFile, graph: Any) -> Iterator[EdgeBatch]:
    ids, defaults = graph.graph.get("ids", {}), graph.graph.get("edge_default", {})
    nodes = convert_python_ids([ids.get(node, node) for node in graph])
    edges = list(graph.edges(data=True))
    source, target = take_endpoints(graph, edges, nodes)
    weight, key = None, _select_weight_attribute(file, [*(edge[2] for edge in edges), defaults])
    if key is not None:
        values = to_arrow([edge[2].get(key, defaults.get(key, 1.0)) for edge in edges])
        weight = RowBatch([values], range(1, len(edges) + 1), f"{file.name}, edge").parse_weights(0)
    file.record_weight(key)
    yield EdgeBatch(source[:0], target[:0], None, nodes)  # Nodes first, to keep their order.
    yield EdgeBatch(source, target, weight, is_symmetric=not graph.is_directed())


GRAPHML = _create_format("GraphML", lambda file: _has_root_element(file, "graphml"), _parse_graphml)
GEXF = _create_format("GEXF", lambda file: _has_root_element(file, "gexf"), _parse_gexf)
GML = _create_format("GML", lambda file: bool(_GML_START.match(file.head)), _parse_gml)
