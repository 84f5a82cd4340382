"""Options for parsing tables. An option left as None is detected from the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.validation import check_choice, check_count, check_number

EDGE_FORMATS = ("edges", "adjacency", "metis", "sif")
_NODE_TYPE_KEYWORDS = ("header", "none")

NodeTypePair = tuple[str, str]
"""The node types of the sources and of the targets."""

ColumnSelector = str | int
"""A column's name, case-insensitive, or its 1-based position."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The dialect of a text table or a workbook.

    Attributes
    ----------
    header : bool, optional
        Whether the first row names the columns.
    separator : str, optional
        One character, or ``"tab"``, or ``"space"`` for runs of spaces and tabs.
    encoding : str, optional
        The encoding of a file that has no byte-order mark; UTF-8 by default.
    decimal : {".", ","}, optional
        The decimal mark of numbers.
    comment : str, optional
        Characters that start a comment line, or ``"none"``.
    sheet : str, optional
        The sheet of an .xlsx workbook.
    """

    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    comment: str | None = None
    sheet: str | None = None


@dataclass(frozen=True, kw_only=True)
class EdgeOptions(TableOptions):
    """How to read edges: the fields of `TableOptions`, and these.

    Attributes
    ----------
    source, target, weight : str or int, optional
        Columns, by name or by position from 1. For a networkx graph, `weight` names an attribute.
    unweighted : bool
        Ignore any weights.
    format : {"edges", "adjacency", "metis", "sif"}, optional
        ``"adjacency"`` reads each line as a node followed by its neighbors.
    node_types : (str, str), "header" or "none", or a list of these with one per input, optional
        The types of the sources and the targets. ``"header"`` takes them from the column names, and
        ``"none"`` declares one id space. By default, only the types that a file declares apply.
    weight_multipliers : sequence of float, optional
        One positive factor per input, which scales its weights.
    """

    source: ColumnSelector | None = None
    target: ColumnSelector | None = None
    weight: ColumnSelector | None = None
    unweighted: bool = False
    format: str | None = None
    node_types: str | Sequence[str | Sequence[str]] | None = None
    weight_multipliers: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("format", self.format, EDGE_FORMATS)
        if self.node_types is not None:
            object.__setattr__(self, "node_types", _parse_node_types(self.node_types))
        if self.weight_multipliers is not None:
            multipliers = tuple(map(_parse_multiplier, list_values(self.weight_multipliers)))
            object.__setattr__(self, "weight_multipliers", multipliers)

    @property
    def node_type_pair(self) -> NodeTypePair | None:
        """The value of `node_types` if it is a single pair."""
        return self.node_types if isinstance(self.node_types, tuple) else None


@dataclass(frozen=True, kw_only=True)
class SeedOptions(TableOptions):
    """How to read seeds: the fields of `TableOptions`, and these.

    Attributes
    ----------
    id, label, weight, confidence : str or int, optional
        Columns, by name or by position from 1. A `weight` of ``"none"`` ignores any weights.
    node_type : str, optional
        The node type of the seeds whose table does not specify one.
    unlabelled : label or sequence of labels, optional
        Placeholders that mean "no label", such as ``"unknown"`` or -1. With ``""``, every label is a class.
    status : str or sequence of str, optional
        The rows of a result table to read, by their ``status``: ``"seed"``, for example, or ``"all"``.
    first_id : int, optional
        Read one label per line. The first line labels this id, and each further line the next integer.
    label_lists : bool
        Read each line as an id followed by its labels.
    label_separator : str, optional
        What separates several labels in one cell of a table, such as ``"|"``; or ``"none"``.
    """

    id: ColumnSelector | None = None
    label: ColumnSelector | None = None
    weight: ColumnSelector | None = None
    confidence: ColumnSelector | None = None
    node_type: str | None = None
    unlabelled: Any = None
    status: str | Sequence[str] | None = None
    first_id: int | None = None
    label_lists: bool = False
    label_separator: str | None = None

    def __post_init__(self) -> None:
        if self.first_id is not None:
            check_count("first_id", self.first_id, minimum=0)
        if self.label_separator == "" or not isinstance(self.label_separator, str | None):
            raise InputError(f"{name_option('label_separator')} must be text, such as '|'.")


@dataclass(frozen=True, kw_only=True)
class VectorOptions(TableOptions):
    """How to read a table of vectors: the fields of `TableOptions`, and these.

    Attributes
    ----------
    id : str or int, optional
        The column of ids, by name or by position from 1. ``"none"`` numbers the rows from 0.
    features, ignore : tuple of columns
        The only columns to use as features, or columns to exclude.
    """

    id: ColumnSelector | None = None
    features: tuple[ColumnSelector, ...] = ()
    ignore: tuple[ColumnSelector, ...] = ()


class DialectKeywords(TypedDict, total=False):
    """The fields of `TableOptions`, as keyword parameters."""

    header: bool | None
    separator: str | None
    encoding: str | None
    decimal: str | None
    comment: str | None
    sheet: str | None


class EdgeKeywords(DialectKeywords, total=False):
    """The fields of `EdgeOptions`, as keyword parameters of `build`, whose ``source`` is its input."""

    target: ColumnSelector | None
    weight: ColumnSelector | None
    unweighted: bool
    format: str | None
    node_types: str | Sequence[str | Sequence[str]] | None
    weight_multipliers: Sequence[float] | None


class VectorKeywords(DialectKeywords, total=False):
    """The options with which `Vectors` reads a table."""

    id_column: ColumnSelector | None
    features: Any
    ignore_columns: Any


def list_values(option: Any) -> list[Any]:
    """Return the items of an option that is None, one value or a collection of values."""
    if option is None:
        return []
    is_collection = isinstance(option, list | tuple | set | frozenset) or getattr(option, "ndim", 0) > 0
    return list(option) if is_collection else [option]


def _parse_multiplier(value: Any) -> float:
    return check_number("weight_multipliers", value, 0, exclude_minimum=True)


def _parse_node_types(value: Any) -> str | NodeTypePair | list[Any]:
    """Return a keyword, a pair, or a list of these if `value` has one entry per input."""
    if isinstance(value, str) and value in _NODE_TYPE_KEYWORDS:
        return value
    items = value.split(",") if isinstance(value, str) else list_values(value)
    are_names = [
        isinstance(item, str) and item not in _NODE_TYPE_KEYWORDS and "," not in item for item in items
    ]
    if are_names == [True, True] and all(item.strip() for item in items):
        return items[0].strip(), items[1].strip()
    if isinstance(value, list | tuple) and items and not any(are_names):
        entries = [_parse_node_types(item) for item in items]
        return entries if len(entries) > 1 else entries[0]
    raise InputError(
        f"{name_option('node_types')} must be 'header', 'none' or two type names such as user,movie, not "
        f"{value!r}."
    )
