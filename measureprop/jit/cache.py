"""The on-disk cache of machine code.

numba's own key covers only the function's source file, so it misses an edit to a callee in another
file. This cache uses `compute_fingerprint` instead.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.runtime import rtsys

from measureprop.jit.fingerprint import compute_fingerprint


class _FilePerKey(IndexDataCacheFile):
    """Names each file by its key. With numba's shared index, concurrent processes can swap two entries."""

    def save(self, key: str, data: Any) -> None:
        # A full disk should cause a recompilation in the next run, not an error in this one.
        with contextlib.suppress(OSError):
            self._save_data(self._data_name(int(key[:16], 16)), data)

    def load(self, key: str) -> Any:
        # A missing or corrupt file is a cache miss, and unpickling one can raise any exception.
        with contextlib.suppress(Exception):
            return self._load_data(self._data_name(int(key[:16], 16)))


class _FingerprintCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        prefix = re.sub(r"-\d+", "", self._impl.filename_base)  # Without the line number.
        self._cache_file = _FilePerKey(self._cache_path, prefix, source_stamp=None)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler and scipy.linalg, which takes longer than a run on
        # a small graph. Compiled code needs only the runtime.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        return compute_fingerprint(self._py_func, sig, codegen.magic_tuple())


def make_disk_cache(function: Callable[..., Any]) -> Any:
    """Return a numba cache for `function`, or a null cache if no cache directory is writable."""
    try:
        return _FingerprintCache(function)
    except RuntimeError:
        return NullCache()
