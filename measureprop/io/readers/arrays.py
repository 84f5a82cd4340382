"""Conversion of other libraries' arrays and id sequences, without importing those libraries."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import InputError
from measureprop.io.tables.typed_table import convert_python_ids, is_missing


def is_tensor(source: Any) -> bool:
    """Return whether `source` is a torch tensor."""
    return hasattr(type(source), "detach")


def is_sparse(source: Any) -> bool:
    """Return whether `source` is a scipy sparse matrix."""
    return hasattr(type(source), "tocsr")


def convert_tensor(source: Any) -> Any:
    """Convert a torch tensor on any device to a NumPy or scipy array. Other values pass through."""
    if not is_tensor(source):
        return source
    tensor = source.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    if str(tensor.layout) == "torch.strided":
        return tensor.numpy()
    from scipy.sparse import coo_array

    entries = tensor.to_sparse_coo().coalesce()
    return coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), tuple(tensor.shape))


def convert_node_ids(sequences: Sequence[Any], name: str) -> tuple[pa.Array, dict[Any, Any]]:
    """Return the concatenated ids of `sequences`, and the object of each id that is not equal to it.

    The ids within one sequence must be present and distinct. `name` is for error messages.
    """
    if all(isinstance(items, np.ndarray) and items.dtype.kind == "i" for items in sequences):
        ids, id_objects = from_numpy(np.concatenate(sequences, dtype=np.int64)), {}
    else:
        objects = [item for items in sequences for item in items]
        if any(is_missing(item) for item in objects if not isinstance(item, str)):
            raise InputError(f"{name} has a missing id. Give every node one.")
        ids = convert_python_ids(objects)
        pairs = zip(ids.to_pylist(), objects, strict=True)
        id_objects = {id_: item for id_, item in pairs if not isinstance(item, type(id_) | np.integer)}
    start = 0
    for items in sequences:
        if len((item_ids := ids[start : start + len(items)]).unique()) < len(items):
            ((duplicate, _),) = collections.Counter(item_ids.to_pylist()).most_common(1)
            raise InputError(
                f"Two nodes of {name} have the same text, {duplicate!r}, as 1 and '1' do. Rename one."
            )
        start += len(items)
    return ids, id_objects
