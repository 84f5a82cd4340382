"""Arrow conversions that do not import pandas.

``pa.array``, ``pa.scalar``, ``Array.to_numpy`` and any compute call with a Python scalar import
pandas, which takes longer than labeling a small graph. These functions operate on buffers instead.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def from_numpy(values: np.ndarray) -> pa.Array:
    """View a one-dimensional numeric array as an Arrow array. Booleans are packed into bits."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def to_numpy(values: pa.Array) -> np.ndarray:
    """Return a read-only view of a numeric array without nulls."""
    dtype = np.dtype(str(values.type).replace("halffloat", "f2").replace("float", "f4"))
    numbers = np.frombuffer(values.buffers()[1] or b"", dtype, values.offset + len(values))[values.offset :]
    numbers.flags.writeable = False
    return numbers


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    """Convert `values` to a binary array."""
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, values), np.int32, len(values)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def from_text(values: Sequence[str]) -> pa.Array:
    """Convert `values` to a string array."""
    return from_bytes([value.encode(errors="backslashreplace") for value in values]).view(pa.string())


def to_mask(flags: pa.Array) -> np.ndarray:
    """Convert an Arrow boolean array to a NumPy mask. Nulls become False."""
    if flags.null_count:
        flags = pc.and_kleene(flags, flags.is_valid())
    return to_numpy(flags.cast(pa.uint8())).view(bool)


def match_regex(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the values that contain a match of `pattern`, in RE2 syntax."""
    return to_mask(pc.match_substring_regex(text, pattern))


def is_text(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is one of Arrow's three string types."""
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_empty(values: pa.Array) -> np.ndarray:
    """Return a mask of the values that are null, NaN or the empty string."""
    empty = to_mask(values.is_null(nan_is_null=True))
    return empty | ~to_mask(pc.binary_length(values).cast(pa.bool_())) if is_text(values.type) else empty


def get_text_bytes(text: pa.Array) -> pa.Buffer:
    """Return the concatenated bytes of a string array, without a copy."""
    if len(text) == 0:
        return pa.py_buffer(b"")
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64 if text.type == pa.large_string() else np.int32)
    return data[int(bounds[text.offset]) : int(bounds[text.offset + len(text)])]


def get_text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the read-only int64 offsets and the bytes of a string array. The offsets need not start at 0."""
    text = text.cast(pa.large_string())
    _, offsets, data = text.buffers()
    offset_array = np.frombuffer(offsets if len(text) else bytes(8), np.int64)
    arrays = (
        offset_array[text.offset : text.offset + len(text) + 1] if len(text) else offset_array,
        np.frombuffer(data or b"", np.uint8),
    )
    for array in arrays:
        array.flags.writeable = False
    return arrays


def make_text_array(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """The inverse of `get_text_buffers`."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
