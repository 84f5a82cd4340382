"""A digest of everything that determines a compiled function's machine code.

It covers the function's bytecode and, transitively, the globals, closure variables and defaults that
it references, in any file. Comments, line numbers, paths and the text of docstrings do not affect it.
Objects of `_LIBRARIES` are identified by name and by the library's version. An implementation that is
registered by side effect (``numba.extending.overload``) is covered only in `_IMPLICIT_MODULES`.
"""

import functools
import hashlib
import pkgutil
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}
# Compiler options and the vector types' operators, on which a kernel depends without naming them.
_IMPLICIT_MODULES = ("decorators.py", "simd_types.py")


def compute_fingerprint(*roots: Any) -> str:
    """Return a SHA-256 hex digest of `roots` and their dependencies, which is equal in every process."""
    description = _compute_toolchain_digest(), _DependencyWalker().describe_value(roots)
    return hashlib.sha256(repr(description).encode()).hexdigest()


@functools.cache
def _compute_toolchain_digest() -> str:
    sources = [pkgutil.get_data(__package__, name) or b"" for name in _IMPLICIT_MODULES]
    codes = [compile(source, "", "exec", optimize=2) for source in sources]  # Level 2 omits docstrings.
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version
    description = versions, numba.config.BOUNDSCHECK, _DependencyWalker().describe_value(codes)
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def _list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the functions nested in it."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for child in nested for name in _list_names(child))]


class _DependencyWalker:
    """Converts an object graph to nested tuples with a deterministic ``repr``."""

    def __init__(self) -> None:
        self._visit_order: dict[Any, int] = {}

    def describe_value(self, value: Any) -> Any:
        if type(value) in (int, float, str, bytes, bool, type(None)):
            return value
        if isinstance(value, tuple | list):
            return type(value).__name__, getattr(value, "_fields", ()), *map(self.describe_value, value)
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value)
        match value:
            case CodeType():
                parameters = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
                constants = self.describe_value(value.co_consts)
                return value.co_code, value.co_exceptiontable, value.co_names, parameters, constants
            case Dispatcher():
                return self.describe_value((value.py_func, value.targetoptions, value.locals))
            case _Intrinsic():
                return self.describe_value((value._defn, value._prefer_literal))
            case dict():
                return self.describe_value(list(value.items()))
            case set() | frozenset():
                return self.describe_value(sorted(value, key=repr))
            case np.ndarray():
                return repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
            case ModuleType():
                return value.__name__
            case property():
                return self.describe_value(value.fget)
            case functools.partial():
                return self.describe_value((value.func, value.args, value.keywords))
            case numba.types.BaseTuple():  # The name of a named tuple's type omits its field order.
                return str(value), getattr(value, "fields", ()), self.describe_value(value.types)
        if hasattr(value, "__wrapped__"):
            return self.describe_value(value.__wrapped__)
        if _is_library(type(value).__module__) or not hasattr(value, "__dict__"):
            return repr(value)  # An address in it can cause a cache miss, but no false hit.
        return self.describe_value((type(value), vars(value)))

    def _describe_definition(self, definition: FunctionType | type) -> Any:
        name = definition.__module__, definition.__qualname__
        if _is_library(definition.__module__):
            return name
        if definition in self._visit_order:
            return self._visit_order[definition]
        self._visit_order[definition] = len(self._visit_order)
        if isinstance(definition, type):
            # Dunder attributes other than the constructor are generated metadata, such as a dataclass's.
            keys = [
                key for key in vars(definition) if key == "__init__" or not key.startswith(("__", "_abc"))
            ]
            members = {key: vars(definition)[key] for key in keys}
            return name, self.describe_value((definition.__bases__, members))
        code = definition.__code__
        if definition.__doc__ is not None and code.co_consts[:1] == (definition.__doc__,):
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        closure = [cell.cell_contents for cell in definition.__closure__ or ()]
        defaults = definition.__defaults__, definition.__kwdefaults__
        return name, self.describe_value((code, closure, defaults, _resolve_names(definition, closure)))


def _resolve_names(function: FunctionType, closure: list[Any]) -> list[tuple[str, Any]]:
    """Return the globals that `function` may read, and the attributes that it may read from modules."""
    names = dict.fromkeys(_list_names(function.__code__))
    bindings = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    pending, visited = [*closure, *(value for _, value in bindings)], set()
    while pending:
        module = pending.pop()
        if isinstance(module, ModuleType) and not _is_library(module.__name__) and module not in visited:
            visited.add(module)
            attributes = [(name, vars(module)[name]) for name in names if name in vars(module)]
            bindings += attributes
            pending += [value for _, value in attributes]
    return bindings
