"""The node types of edges and seeds, from the options, a file's declaration or its column names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import match_regex, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.columns.entities import get_entity_pair, get_id_space, is_named_for
from measureprop.io.columns.roles import LABEL, SEED_ID
from measureprop.io.options import EdgeOptions, NodeTypePair
from measureprop.io.tables.headers import normalize_name
from measureprop.io.tables.rows import RowBatch

UNSPECIFIED_TYPE = -1
"""The type code of a seed whose table and options name no type."""

_SEED_TYPE_HINT = f"Choose one with {name_option('SeedOptions.node_type')}, or add a node_type column."
_GLOBAL_ID_SPACE = "node"  # The type of a Neo4j column without an id space, beside one that has one.


def resolve_edge_types(
    name: str,
    options: EdgeOptions,
    declared_types: NodeTypePair | None = None,
    column_names: Sequence[str] = ("", ""),
) -> tuple[NodeTypePair | None, NodeTypePair | None]:
    """Return the `node_types` and the `entities` of the batches of the input `name`."""
    if options.node_types == "none":
        return None, None
    source_space, target_space = map(get_id_space, column_names)
    if source_space or target_space:
        declared_types = source_space or _GLOBAL_ID_SPACE, target_space or _GLOBAL_ID_SPACE
    entities = get_entity_pair(*column_names) if all(column_names) else None
    if pair := options.node_type_pair:
        # Types that name the columns apply by name, in either order.
        pairs = (pair, pair[::-1])
        return max(pairs, key=lambda types: sum(map(is_named_for, column_names, types))), None
    if declared_types or options.node_types is None:
        # Seeds that were passed as edges get a more specific error, when the edges are read as seeds.
        is_seed_header = all(
            re.fullmatch(role.tiers[0], normalize_name(name))
            for role, name in zip((SEED_ID, LABEL), column_names, strict=True)
        )
        return declared_types, None if declared_types or is_seed_header else entities
    if entities is None:
        raise InputError(
            f"{name} has no column names that are node types, such as user_id and movie_id. Name the types, "
            f"once per input: {name_option('EdgeOptions.node_types', ('user', 'movie'))}."
        )
    return entities, None


def find_type_code(type_name: str, node_types: Sequence[str]) -> int:
    """Return the index of `type_name` in `node_types`, exactly or else by entity, or `UNSPECIFIED_TYPE`."""
    if type_name in node_types:
        return node_types.index(type_name)
    codes = [code for code, name in enumerate(node_types) if is_named_for(type_name, name)]
    return codes[0] if len(codes) == 1 else UNSPECIFIED_TYPE


def parse_type_name(type_name: Any, node_types: Sequence[str], location: str) -> int:
    """Return the index of `type_name` in `node_types`, ignoring case if there is no exact match."""
    names = list(node_types)
    folded_names = [name.casefold() for name in names]
    if type_name in names:
        return names.index(type_name)
    if folded_names.count(str(type_name).casefold()) == 1:
        return folded_names.index(str(type_name).casefold())
    hint = (
        f"Its types are {', '.join(names)}."
        if names
        else f"It has no types. Set them with {name_option('EdgeOptions.node_types')}."
    )
    raise InputError(f"{location}: the graph has no node type {type_name!r}. {hint}")


def split_typed_keys(
    keys: Sequence[Any], node_types: Sequence[str], default_code: int = UNSPECIFIED_TYPE
) -> tuple[Sequence[Any], np.ndarray | None]:
    """Return the ids and type codes of `keys`, of which any may be a pair of a node type and an id."""
    if not node_types:
        return keys, None
    ids, type_codes = list(keys), np.full(len(keys), default_code, np.int32)
    for index, key in enumerate(keys):
        if isinstance(key, tuple) and len(key) == 2:
            type_codes[index], ids[index] = parse_type_name(key[0], node_types, f"The key {key!r}"), key[1]
    return ids, type_codes


def parse_type_column(
    rows: RowBatch, column: int, node_types: Sequence[str], default_code: int
) -> np.ndarray:
    """Return the type code of each row, with `default_code` for an empty cell."""
    encoded = rows.parse_text(column, "node type").dictionary_encode(null_encoding="encode")
    indices = to_numpy(encoded.indices)
    locations = map(rows.format_location, np.unique(indices, return_index=True)[1])
    codes = [
        parse_type_name(name, node_types, location) if name else default_code
        for name, location in zip(encoded.dictionary.to_pylist(), locations, strict=True)
    ]
    return np.array(codes, np.int32)[indices]


def make_shared_id_error(entity: str, other_entity: str, example_id: Any) -> InputError:
    """Return the error for an untyped id that occurs in columns named for two entities."""
    return InputError(
        f"The id {example_id!r} occurs both as {entity} and as {other_entity}, which may be one node or "
        f"two. Pass {name_option('EdgeOptions.node_types', 'header')} if the id columns hold different "
        f"types of node, or {name_option('EdgeOptions.node_types', 'none')} if they share one id space."
    )


def check_inferred_types(type_codes: np.ndarray, node_types: Sequence[str], table_name: str) -> None:
    """Raise InputError if numbers without a type matched nodes of several `type_codes`.

    Each type has its own numbering, so a movie that is absent from the graph could match a user.
    """
    if len(codes := np.unique(type_codes)) > 1:
        raise InputError(
            f"The ids of the {table_name} have no node type, and match nodes of several: "
            f"{', '.join(node_types[code] for code in codes)}. {_SEED_TYPE_HINT}"
        )


def find_untyped_numbers(ids: pa.Array, type_codes: np.ndarray) -> np.ndarray:
    """Return the mask of the `ids` that are numbers and whose type is unspecified."""
    return (type_codes == UNSPECIFIED_TYPE) & match_regex(ids.cast(pa.large_string()), r"^-?\d+$")


def make_seed_type_error(example_id: Any, node_types: Sequence[str], table_name: str = "seeds") -> InputError:
    """Return the error for a seed without a type, whose id exists in several `node_types`."""
    return InputError(
        f"The id {example_id!r} of the {table_name} exists in several node types: {', '.join(node_types)}. "
        + _SEED_TYPE_HINT
    )
