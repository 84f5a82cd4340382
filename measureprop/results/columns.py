"""Arrow columns that the output tables share."""

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text
from measureprop.decision.base import STATUSES


def build_label_array(classes: np.ndarray) -> pa.Array:
    """Convert `classes` to Arrow. Numeric dtypes are preserved, and all others become strings."""
    return from_numpy(classes) if classes.dtype.kind in "biuf" else from_text(list(map(str, classes)))


def build_label_column(class_indices: np.ndarray, labels: pa.Array) -> pa.Array:
    """Return a dictionary array of `labels`, which is null where the index is negative."""
    return pa.DictionaryArray.from_arrays(build_nullable_array(class_indices, class_indices >= 0), labels)


def build_status_array(status: np.ndarray) -> pa.Array:
    """Convert status codes to a dictionary array of their names."""
    return pa.DictionaryArray.from_arrays(from_numpy(status.astype(np.int8, copy=False)), from_text(STATUSES))


def build_nullable_array(values: np.ndarray, valid: np.ndarray) -> pa.Array:
    """Convert `values` to Arrow, with null where `valid` is false."""
    buffers = [from_numpy(valid).buffers()[1], from_numpy(values).buffers()[1]]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
