"""Validation of user-supplied parameter values."""

import math
from numbers import Integral, Real
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option


def check_count(name: str, value: Any, minimum: int = 1, maximum: int = 10**9) -> int:
    """Return `value` as an int, or raise InputError unless it is an integer in [minimum, maximum]."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(
            f"{name_option(name)} must be an integer from {minimum:,} to {maximum:,}, not {value!r}."
        )
    return int(value)


def check_number(
    name: str, value: Any, minimum: float = 0, maximum: float = math.inf, exclude_minimum: bool = False
) -> float:
    """Return `value` as a float, or raise InputError unless it is finite and in [minimum, maximum]."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and minimum <= number <= maximum) or (
        exclude_minimum and number == minimum
    ):
        lower = f"above {minimum:g}" if exclude_minimum else f"of at least {minimum:g}"
        upper = f" and at most {maximum:g}" if maximum < math.inf else ""
        raise InputError(f"{name_option(name)} must be a number {lower}{upper}, not {value!r}.")
    return number


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise InputError unless `value`, of the option `name`, is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name_option(name)} must be one of {', '.join(choices)}, not {value!r}.")
