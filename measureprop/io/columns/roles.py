"""Every role that a column can have, the names that imply it, and the assignment of columns to roles."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.options import ColumnSelector
from measureprop.io.tables.headers import Row, get_column, normalize_name


class Role(NamedTuple):
    """A role, the option that selects its column, and patterns of normalized names in order of preference."""

    name: str
    option: str
    tiers: tuple[str, ...] = ()


_NODE = r"(node|vertex|n)?(id|idx|index|name|key)?"
ENDPOINT_TIERS = [
    tuple(f"{_NODE}({name}){_NODE}" for name in pair)
    for pair in [
        ("source|src", "target|dst|dest|destination|tgt|trg"),
        ("from|start|origin", "to|end|destination|dest"),
        (
            "head|parent|sender|citing|follower|subject",
            "tail|child|receiver|recipient|cited|followee|followed|object",
        ),
        ("u|i|row", "v|j|col|column"),
    ]
]
"""The names of the source and the target, which must match in the same tier."""

SOURCE = Role("source", name_option("EdgeOptions.source"))
TARGET = Role("target", name_option("EdgeOptions.target"))
EDGE_WEIGHT = Role(
    "weight",
    name_option("EdgeOptions.weight"),
    (
        "(edge)?weights?|wt|w",
        "similarity|sim|affinity|strength|.*weight",
        "value|val|count|freq|frequency|.*score",
    ),
)

SEED_ID = Role(
    "id", name_option("SeedOptions.id"), ("ids?|(node|vertex|seed)(id)?", "name|nodename|key|index|row")
)
LABEL = Role(
    "label",
    name_option("SeedOptions.label"),
    (
        "labels?|class|classes|(class|node|true|gold|seed)label|class(name|id)",
        "category|y|target|truth|groundtruth|group|community|cluster|type|tag|topic",
    ),
)
VALUE_TIERS = ("values?", "score|rating|amount")
"""Further names of the label's column, if the labels are real values."""
SEED_WEIGHT = Role("weight", name_option("SeedOptions.weight"), ("weights?|probability|prob", "score|p|w"))
CONFIDENCE = Role("confidence", name_option("SeedOptions.confidence"), ("confidence",))
NODE_TYPE = Role("node_type", name_option("SeedOptions.node_type"), ("nodetype",))
STATUS = Role("status", name_option("SeedOptions.status"), ("status",))

VECTOR_ID = Role(
    "id",
    name_option("id_column"),
    ("id", "node|nodeid|key|uuid|guid|index|rowid", "name|filename|path|url|word", "indexlevel0"),
)

NEO4J_NODE_ID = re.compile(r"[\w .-]*:ID(\(.*\))?(\{.*\})?")
"""The id column of a Neo4j node file."""
_IGNORED_NAME = re.compile(r".*:IGNORE", re.IGNORECASE)  # Neo4j's marker.


class ColumnRoles:
    """The roles of one table's columns. Its errors list the columns.

    Attributes
    ----------
    indices : dict
        The 0-based column of each assigned role.
    excluded : set of int
        Further columns that no role is given by name or position.
    """

    def __init__(self, table_name: str, names: Row | None, width: int) -> None:
        self.table_name, self.names, self.width = table_name, names, width
        self.normalized_names = [normalize_name(name) for name in names or []]
        self.indices: dict[Role, int] = {}
        self._ignored = {index for index, name in enumerate(names or []) if _IGNORED_NAME.fullmatch(name)}
        self.excluded = set(self._ignored)

    def get_name(self, column: int) -> str:
        """Return the name of `column`, or an empty string."""
        return self.names[column] if self.names else ""

    def describe_column(self, column: int | None) -> str | int | None:
        """Return the name of `column`, or its 1-based position if it is unnamed."""
        return None if column is None else self.get_name(column) or column + 1

    def describe_roles(self, *roles: Role) -> dict[str, str | int | None]:
        """Return the columns of `roles` and of all assigned roles, for the JSON summary."""
        return {role.name: self.describe_column(self.indices.get(role)) for role in (*roles, *self.indices)}

    def describe_unused(self, used_columns: Collection[int]) -> list[str | int | None]:
        """Return the columns that are not in `used_columns`, for the JSON summary."""
        return list(map(self.describe_column, sorted(set(range(self.width)) - set(used_columns))))

    def make_error(self, problem: str, hint: str) -> InputError:
        """Return an InputError with `problem`, the list of columns and `hint`."""
        if self.names:
            listed = ", ".join(repr(name[:40]) for name in self.names[:30])
            listed += ", ..." if self.width > 30 else ""
            return InputError(f"{self.table_name}: {problem}. Its columns are {listed}. {hint}")
        return InputError(
            f"{self.table_name}: {problem}. It has {self.width} column(s) and no header. {hint}"
        )

    def resolve_selector(self, selector: ColumnSelector, option: str) -> int:
        """Return the column index for `selector`, a name or a 1-based position."""
        if isinstance(selector, str):
            candidates = (self.names or [], selector), (self.normalized_names, normalize_name(selector))
            for names, name in candidates:
                if name and names.count(name) == 1:
                    return names.index(name)
        if re.fullmatch("[0-9]{1,9}", str(selector)) and 1 <= int(selector) <= self.width:
            return int(selector) - 1
        hint = f"Set {option} to a name, or a position from 1 to {self.width}."
        raise self.make_error(f"no single column is {selector!r}", hint)

    def assign_column(self, role: Role, column: int) -> None:
        """Give `role` to `column`, unless the role is assigned."""
        if role not in self.indices and column in self.indices.values():
            raise self.make_error("one column was chosen twice", "Choose a different column for each role.")
        self.indices.setdefault(role, column)

    def assign_selected(self, role: Role, selector: ColumnSelector | None) -> None:
        """Give `role` to the column that the user selected, if any."""
        if selector is not None:
            self.assign_column(role, self.resolve_selector(selector, role.option))

    def assign_by_name(self, role: Role, tiers: Sequence[str] | None = None) -> None:
        """Give `role` to the free column that matches the first of `tiers` with a match, if any."""
        for pattern in role.tiers if tiers is None else tiers:
            self.assign_only(role, self.match_names(pattern))

    def assign_only(self, role: Role, candidates: Sequence[int]) -> None:
        """Give an unassigned `role` to the free column among `candidates`. Several raise InputError."""
        if role not in self.indices and (free_columns := self.select_free(candidates)):
            if len(free_columns) > 1:
                raise self.make_error(
                    f"several columns could be the {role.name}", f"Choose one with {role.option}."
                )
            self.indices[role] = free_columns[0]

    def match_names(self, pattern: str) -> list[int]:
        """Return the columns whose normalized names match `pattern`."""
        return [
            index
            for index, name in enumerate(self.normalized_names)
            if re.fullmatch(pattern, name) and index not in self._ignored
        ]

    def select_free(self, columns: Sequence[int]) -> list[int]:
        """Return the `columns` that are neither assigned nor excluded."""
        unavailable = {*self.indices.values(), *self.excluded}
        return [index for index in columns if index not in unavailable]

    def list_unassigned(self, sample: Sequence[Row]) -> list[int]:
        """Return the free columns, except a data frame's index and empty unnamed columns."""
        free_columns = self.select_free(range(self.width))
        unnamed = self.match_names(r"|unnamed.*|indexlevel\d") if self.names else free_columns
        skipped = {index for index in unnamed if sample and not any(get_column(sample, index))}
        if self.normalized_names and 0 in unnamed and self.width > 2:
            skipped.add(0)
        return [index for index in free_columns if index not in skipped]
