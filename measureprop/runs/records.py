"""Python values as a JSON manifest and zarr arrays, for problems, checkpoints and results.

Nothing is pickled. Reading constructs only plain values and the dataclasses that `schema` lists.
"""

import contextlib
import datetime
import decimal
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from measureprop.core.errors import InputError, StoreError
from measureprop.core.node_values import NodeValues
from measureprop.core.version import __version__
from measureprop.io.storage import files
from measureprop.io.storage.arrays import (
    ArrayEntry,
    CorruptStoreError,
    compute_digest,
    read_array,
    write_arrays,
)
from measureprop.io.storage.graph_store import get_shard_directory
from measureprop.io.storage.manifest import compute_json_digest, read_manifest, write_manifest
from measureprop.runs.schema import find_object_name, get_object_record

VERSION = 1

# Types that are stored as text: {stored name: (type, parser)}. `datetime` precedes its base class, `date`.
_TEXT_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),  # Only infinities and NaN, which JSON lacks.
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "Decimal": (decimal.Decimal, decimal.Decimal),
    "UUID": (uuid.UUID, uuid.UUID),
}


class StoredArrays(Mapping[str, np.ndarray]):
    """The arrays of one zarr group, read on access. Holds a reference to `owner` to keep it alive.

    `stored_names` maps a key to the array's name on disk, where the two differ. `check_current` is called
    when an array seems corrupt, and raises if it was replaced instead.
    """

    def __init__(
        self,
        directory: str,
        entries: Mapping[str, ArrayEntry],
        owner: Any = None,
        stored_names: Mapping[str, str] | None = None,
        check_current: Callable[[], None] | None = None,
    ) -> None:
        self._directory, self._entries, self._owner = directory, entries, owner
        self._stored_names, self._check_current = stored_names or {}, check_current

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            return read_array(self._directory, self._stored_names.get(name, name), self._entries[name])
        except CorruptStoreError:
            if self._check_current is not None:
                self._check_current()
            raise

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def open_stored_shards(
    directory: str,
    shard_entries: Sequence[Mapping[str, ArrayEntry]],
    owner: Any = None,
    stored_names: Mapping[str, str] | None = None,
    check_current: Callable[[], None] | None = None,
) -> list[StoredArrays]:
    """Return the `StoredArrays` of each shard under `directory`."""
    return [
        StoredArrays(get_shard_directory(directory, index), entries, owner, stored_names, check_current)
        for index, entries in enumerate(shard_entries)
    ]


class _LazyArrays(Sequence[np.ndarray]):
    def __init__(self, directory: str, references: list[Any]) -> None:
        self._directory, self._references = directory, references

    def __getitem__(self, index: Any) -> Any:
        return _read_referenced_array(self._directory, self._references[index])

    def __len__(self) -> int:
        return len(self._references)


def write_record(directory: str, kind: str, value: Any, array_group: str = "arrays") -> None:
    """Write the arrays of `value` into `array_group`, then commit them by writing the manifest."""
    names = map(str, itertools.count())

    def write_array(array: np.ndarray) -> Any:
        name, flat = next(names), array if array.ndim in (1, 2) else array.ravel()
        return [name, write_arrays(files.join_path(directory, array_group), {name: flat})[name], array.shape]

    body = {"arrays": array_group, "value": _encode_value(value, write_array)}
    write_manifest(directory, kind, VERSION, body)


def read_record(directory: str, kind: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """Return ``convert(value)`` for the `value` given to `write_record`. A `NodeValues` is read lazily."""
    body = read_manifest(directory, kind, VERSION)
    with translate_schema_errors(directory, kind):
        return convert(_decode_value(body["value"], files.join_path(directory, body["arrays"])))


@contextlib.contextmanager
def translate_schema_errors(directory: str, kind: str) -> Iterator[None]:
    """Raise a StoreError if the block fails to interpret a record whose checksum is valid."""
    try:
        yield
    except StoreError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError(
            f"measureprop {__version__} cannot interpret the {kind} in {directory} ({error!r}), although its "
            "checksum is valid. Use the version that wrote it."
        ) from None


def compute_fingerprint(value: Any) -> str:
    """Return a digest of the stored form of `value`."""

    def describe_array(array: np.ndarray) -> Any:
        content = np.ascontiguousarray(array).ravel().view(np.uint8)
        return [array.dtype.name, array.shape, compute_digest(content)]

    return compute_json_digest(_encode_value(value, describe_array))


def _encode_value(value: Any, encode_array: Callable[[np.ndarray], Any]) -> Any:
    """Return `value` if JSON can hold it, and otherwise an object whose only key is a type tag."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    value_type = type(value)
    if value is None or value_type in (bool, int, str) or (value_type is float and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        items = [_encode_value(item, encode_array) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"dict": [_encode_value(list(pair), encode_array) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return {"array": encode_array(value)}
        return {"items": [value.dtype.str, _encode_value(value.tolist(), encode_array)]}
    if isinstance(value, NodeValues):
        return {"node values": [encode_array(value.read_rows(index)) for index in range(len(value.shards))]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if (name := find_object_name(value)) is not None:
        return {"object": [name, _encode_value(get_object_record(name).encode_keys(value), encode_array)]}
    for tag, (text_type, _) in _TEXT_TYPES.items():
        if isinstance(value, text_type):
            return {tag: str(value)}
    raise InputError(
        f"A run directory cannot store {value!r:.80} of type {value_type.__name__}. Use strings or numbers."
    )


def _decode_value(value: Any, directory: str) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, directory) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "tuple":
            return tuple(_decode_value(content, directory))
        case "dict":
            return dict(_decode_value(content, directory))
        case "array":
            return np.array(_read_referenced_array(directory, content))
        case "items":
            return np.fromiter(_decode_value(content[1], directory), content[0])
        case "node values":
            return NodeValues(_LazyArrays(directory, content))
        case "bytes":
            return bytes.fromhex(content)
        case "object":
            name, keys = content
            return get_object_record(name).decode_keys(_decode_value(keys, directory))
    _, parse_text = _TEXT_TYPES[tag]
    return parse_text(content)


def _read_referenced_array(directory: str, reference: Any) -> np.ndarray:
    name, entry, shape = reference
    return read_array(directory, str(int(name)), entry).reshape(shape)
