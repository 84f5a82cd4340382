"""Run-time signatures for functions whose keywords are declared in a TypedDict."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def expand_keywords(function: FunctionT) -> FunctionT:
    """List the keys of a final ``**options: Unpack[...]`` as keyword-only parameters of `function`.

    Type checkers expand ``Unpack`` themselves; `help` and interactive completion read this signature.
    """
    signature = inspect.signature(function)
    *parameters, variadic = signature.parameters.values()
    (keywords,) = get_args(variadic.annotation)
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in keywords.__annotations__.items()
    ]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function
