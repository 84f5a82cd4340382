"""The optional arrays of a shard that concern appending. The manifest lists them under a separate key."""

from collections.abc import Sequence
from typing import Any

from measureprop.core.limits import MAX_NODES
from measureprop.io.storage import files
from measureprop.io.storage.arrays import METADATA_FILE, ArrayEntry, check_entry, make_corruption_error

APPEND_ARRAYS_KEY = "append_arrays"
PREVIOUS_NODES = "previous_nodes"
MULTIPLICITIES = ("multiplicities", "transposed_multiplicities")
VALUE_RANGES = {PREVIOUS_NODES: (-1, MAX_NODES), **dict.fromkeys(MULTIPLICITIES, (1, 2**63))}

# Each array's dtype, and the required array of the same length.
_LAYOUTS = {
    PREVIOUS_NODES: ("int32", "ids"),
    MULTIPLICITIES[0]: ("float32", "indices"),
    MULTIPLICITIES[1]: ("float32", "transposed_indices"),
}


def split_entries(shards: Sequence[dict[str, ArrayEntry]]) -> dict[str, Any]:
    """Return the manifest fields that list the arrays of `shards`."""
    required = [{name: entries[name] for name in entries if name not in _LAYOUTS} for entries in shards]
    optional = [{name: entries[name] for name in entries if name in _LAYOUTS} for entries in shards]
    return {"shards": required} | ({APPEND_ARRAYS_KEY: optional} if any(optional) else {})


def validate_append_entries(body: dict[str, Any], path: str) -> list[dict[str, ArrayEntry]]:
    """Return each shard's optional entries, from a manifest whose ``shards`` are valid."""
    shards = body["shards"]
    optional = body.get(APPEND_ARRAYS_KEY, [{}] * len(shards))

    def is_valid(entries: Any, required: dict[str, ArrayEntry]) -> bool:
        if not isinstance(entries, dict) or not entries.keys() == optional[0].keys() <= _LAYOUTS.keys():
            return False
        return all(
            (check_entry(entry, path)["dtype"], entry["shape"])
            == (_LAYOUTS[name][0], required.get(_LAYOUTS[name][1], {}).get("shape"))
            for name, entry in entries.items()
        )

    if not (
        isinstance(optional, list) and len(optional) == len(shards) and all(map(is_valid, optional, shards))
    ):
        raise make_corruption_error(files.join_path(path, METADATA_FILE), f"has invalid {APPEND_ARRAYS_KEY}")
    return optional
