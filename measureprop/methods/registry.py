"""The methods by name. Each is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from measureprop.core.errors import InputError

if TYPE_CHECKING:  # The command line lists `METHODS` without importing numba.
    from measureprop.methods.base import Method

_CLASS_PATHS = {
    "measure": "bregman.measure:MeasureMethod",
    "measure-sparse": "bregman.top_k:TopKMethod",
    "squared": "linear.squared:SquaredMethod",
    "squared-am": "bregman.squared_am:SquaredAMMethod",
    "multipliers": "bregman.multipliers:MultipliersMethod",
    "harmonic": "linear.harmonic:HarmonicMethod",
    "spreading": "linear.spreading:SpreadingMethod",
    "poisson": "linear.poisson:PoissonMethod",
    "adsorption": "linear.adsorption:AdsorptionMethod",
    "mincut": "mincut.method:MincutMethod",
}
METHODS = tuple(_CLASS_PATHS)


def get_method_class(name: str) -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return resolve_name(f"measureprop.methods.{_CLASS_PATHS[name]}")
