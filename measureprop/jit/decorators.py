"""The project's numba decorators.

Kernels are serial and release the GIL, because numba's own threads abort or oversubscribe under dask's.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.ccallback import CFunc

from measureprop.jit.cache import make_disk_cache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a loop over arrays and scalars on its first call. Division follows NumPy's rules.

    Symbols are named after ``__qualname__``, so it must differ between closures of one function.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = make_disk_cache(function)
    return compiled


def inline(function: F) -> F:
    """Mark a small function that only compiled code calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)


def compile_callback(function: Callable[..., None], argument_types: tuple[Any, ...]) -> Any:
    """Compile a function that kernels call through the result's ``address``."""
    compiled: Any = CFunc(function, (argument_types, numba.void), {}, {"error_model": "numpy"})
    compiled._cache = make_disk_cache(function)
    compiled.compile()
    return compiled


def as_read_only(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Return a contiguous read-only view, so that a kernel is compiled for a single array type."""
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view
