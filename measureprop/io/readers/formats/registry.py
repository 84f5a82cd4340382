"""The choice of an edge file's format."""

import re

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.readers.formats import documents, lines, matrix_market, metis, pajek, tables
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat

# In order of precedence. The formats that read the stream precede those that read its text.
_FORMATS = (
    documents.GRAPHML,
    documents.GEXF,
    tables.BINARY_TABLE,
    matrix_market.MATRIX_MARKET,
    documents.GML,
    pajek.PAJEK,
    lines.NETWORKX_EDGE_LIST,
    lines.ADJACENCY,
    lines.SIF,
    metis.METIS,
    tables.TEXT_TABLE,
)
# Text that could pass for a table or for adjacency lists.
_UNSUPPORTED_FORMATS = {
    rb'(?is)\s*(//[^\n]*+\s*+|/\*.*?\*/\s*+)*+(strict\s+)?(di)?graph\s*("[^"]*"|\w+)?\s*\{': "Graphviz DOT",
    rb"(c\b[^\n]*+\n\s*+)*+p\s+(edges?|col|sp|max|min|tw|mat)\s+\d+\s+\d+": "DIMACS",
    rb"(?i)\s*dl[\s,]+n[rc]?\s*=": "UCINET DL",
    rb"(#[^\n]*+\n\s*+)*+LEDA\.GRAPH": "LEDA",
    rb"(?i)\s*(nodedef>|\*(node|tie) data)": "GDF or VNA",
    rb"\s*\(tlp\s": "Tulip",
    rb"(#[^\n]*+\n)*+\S+ \d+\r?\n\S+ \{": "multiline adjacency list",
}
_UNSUPPORTED_EXTENSIONS = {"tgf": "Trivial Graph Format", "lgl": "Large Graph Layout"}


def select_format(file: EdgeFile) -> EdgeFormat:
    """Return the format that the options name, or else the first that matches `file`."""
    selected_name = file.options.format
    for edge_format in _FORMATS:
        if edge_format.has_signature and edge_format.matches_file(file):
            if selected_name not in (None, "edges"):
                raise InputError(
                    f"{file.name} has the format {edge_format.name}. Omit "
                    f"{name_option('EdgeOptions.format')}."
                )
            return edge_format
    descriptions = (
        name for pattern, name in _UNSUPPORTED_FORMATS.items() if re.match(pattern, file.head[: 2**16])
    )
    if description := next(descriptions, _UNSUPPORTED_EXTENSIONS.get(file.extension)):
        raise InputError(f"{file.name} is a {description} file. Export it as GraphML, or its edges as CSV.")
    return next(
        edge_format
        for edge_format in _FORMATS
        if (edge_format.name == selected_name if selected_name else edge_format.matches_file(file))
    )
