"""The mapping between a dataclass and a dict with stored keys."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Key(NamedTuple):
    stored_name: str
    attribute: str
    is_optional: bool


def parse_keys(declaration: str) -> list[Key]:
    """Parse the whitespace-separated keys of a `Record`.

    >>> parse_keys("width spell=fallback_iterations?")[1]
    Key(stored_name='spell', attribute='fallback_iterations', is_optional=True)
    """
    keys = []
    for token in declaration.split():
        names = token.removesuffix("?").split("=")
        keys.append(Key(names[0], names[-1], token.endswith("?")))
    return keys


@dataclasses.dataclass(frozen=True)
class Record:
    """The stored keys of the dataclass `cls`.

    Attributes
    ----------
    keys : str
        In stored order. ``key`` holds the attribute of that name, and ``key=attribute`` another one. A
        trailing ``?`` omits the key while the attribute has its default, which must then never change.
        ``key=`` is obsolete: discarded on reading, and not written. A property is written and discarded.
    nested : mapping
        The record of each key that holds a dataclass, a list of dataclasses, or None.
    external : tuple of str
        Fields that are stored elsewhere, and passed to `decode_keys` by keyword.
    """

    cls: type
    keys: str
    nested: Mapping[str, "Record"] = dataclasses.field(default_factory=dict)
    external: tuple[str, ...] = ()

    def encode_keys(self, value: Any) -> dict[str, Any]:
        """Return the attributes of `value` by stored key. A field without a key must have its default."""
        keys, fields = parse_keys(self.keys), _get_init_fields(value)
        for name in fields.keys() - {key.attribute for key in keys} - set(self.external):
            if not _has_default_value(value, fields[name]):
                raise TypeError(f"{type(value).__name__}.{name} has no key in measureprop/runs/schema.py.")
        stored = {}
        for name, attribute, is_optional in keys:
            if not attribute or (is_optional and _has_default_value(value, fields[attribute])):
                continue
            stored[name] = getattr(value, attribute)
            if name in self.nested:
                stored[name] = _map_nested(self.nested[name].encode_keys, stored[name])
        return stored

    def decode_keys(self, stored: Mapping[str, Any], **arguments: Any) -> Any:
        """Invert `encode_keys`. Raises KeyError for an unknown key, and TypeError for a missing one."""
        attributes = {key.stored_name: key.attribute for key in parse_keys(self.keys)}
        fields = _get_init_fields(self.cls)
        for name, item in stored.items():
            if attributes[name] in fields:
                record = self.nested.get(name)
                arguments[attributes[name]] = _map_nested(record.decode_keys, item) if record else item
        return self.cls(**arguments)


def _get_init_fields(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(cls) if field.init}


def _has_default_value(value: Any, field: dataclasses.Field[Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    item = getattr(value, field.name)
    return not isinstance(item, np.ndarray) and bool(item == default)


def _map_nested(convert: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [convert(item) for item in value]
    return None if value is None else convert(value)
