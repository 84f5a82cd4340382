"""The manifest of a store: its kind, its format version, and the entries of its arrays.

It is stored in the attributes of the root zarr group, with its own checksum. Write it last: until
then, the store does not exist.
"""

import json
from collections.abc import Mapping
from typing import Any

from measureprop.core.errors import InputError, StoreError
from measureprop.core.version import __version__
from measureprop.io.storage import files as files
from measureprop.io.storage.arrays import (
    METADATA_FILE,
    compute_digest,
    encode_group_metadata,
    make_corruption_error,
)

MAX_MANIFEST_BYTES = 2**27

_MANIFEST_KEY = "measureprop"


def compute_json_digest(value: Any) -> str:
    """Return the digest of a JSON value, independent of key order."""
    return compute_digest(json.dumps(value, sort_keys=True).encode())


def write_manifest(directory: str, kind: str, version: int, body: Mapping[str, Any]) -> None:
    """Write or replace the manifest, atomically and durably. `body` contains JSON values."""
    manifest = json.loads(json.dumps({"kind": kind, "version": version, "writer": __version__, "body": body}))
    text = encode_group_metadata({_MANIFEST_KEY: {**manifest, "digest": compute_json_digest(manifest)}})
    files.write_file(files.join_path(directory, METADATA_FILE), text, durable=True)


def read_manifest(directory: str, kind: str, version: int) -> dict[str, Any]:
    """Return the manifest's body. Raises StoreError unless `kind` and the checksum match.

    Its format version must be from 1 to `version`.
    """
    manifest = _load_manifest(directory)
    if manifest.get("kind") != kind:
        raise StoreError(f"{directory} contains a measureprop {manifest.get('kind')!s:.40}, not a {kind}.")
    if manifest.get("version") not in range(1, version + 1):
        raise StoreError(
            f"{directory} is in format version {manifest.get('version')!s:.20}, and measureprop "
            f"{__version__} reads up to {version}. Upgrade measureprop, or recreate the {kind}."
        )
    digest = manifest.pop("digest", None)
    if digest != compute_json_digest(manifest) or not isinstance(manifest.get("body"), dict):
        raise make_corruption_error(files.join_path(directory, METADATA_FILE), "does not match its checksum")
    return manifest["body"]


def has_valid_checksum(directory: str) -> bool:
    """Return whether `directory` has a manifest that matches its checksum, of any kind and version."""
    try:
        manifest = _load_manifest(directory)
    except StoreError:
        return False
    return manifest.pop("digest", None) == compute_json_digest(manifest)


def read_store_kind(directory: str) -> str | None:
    """Return the kind of the store in `directory`, or None if it has no readable manifest."""
    try:
        return str(_load_manifest(directory).get("kind"))
    except StoreError:
        return None


def _load_manifest(directory: str) -> dict[str, Any]:
    file = files.join_path(directory, METADATA_FILE)
    try:
        if files.get_file_size(file) > MAX_MANIFEST_BYTES:
            raise make_corruption_error(file, f"is larger than {MAX_MANIFEST_BYTES:,} bytes")
        metadata = json.loads(bytes(files.read_file(file)))
    except FileNotFoundError:
        if not files.path_exists(directory):
            raise StoreError(f"{directory} does not exist.") from None
        raise StoreError(f"{directory} is not a measureprop store: it has no {METADATA_FILE}.") from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise make_corruption_error(file, "is not JSON") from None
    match metadata:
        case {"attributes": {"measureprop": dict(manifest)}, "zarr_format": 3, "node_type": "group"}:
            return manifest
    raise StoreError(f"{directory} is not a measureprop store: its {METADATA_FILE} has no manifest.")
