"""The options of a build."""

from dataclasses import dataclass
from numbers import Integral

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_SHARDS
from measureprop.core.messages import name_option
from measureprop.core.validation import check_choice

DUPLICATES = ("max", "sum", "mean", "error")
SELF_LOOPS = ("drop", "keep")
ORDERINGS = ("auto", "cluster", "rcm", "greedy", "none")


@dataclass(frozen=True)
class BuildOptions:
    """The options that determine the graph of an edge list, and its layout.

    Attributes
    ----------
    directed : bool
        Whether ``a, b`` and ``b, a`` are different edges.
    duplicates : {"max", "sum", "mean", "error"}
        The weight of an edge that is listed more than once, in either direction unless `directed`.
        Under "max", listing each edge in one direction or in both gives the same graph. Rows of
        weight 0 are dropped first.
    self_loops : {"drop", "keep"}
        A kept self-loop is stored once, with its input weight.
    ordering : {"auto", "cluster", "rcm", "greedy", "none"}
    shards : int or None
        None lets the build choose the count.
    """

    directed: bool = False
    duplicates: str = "max"
    self_loops: str = "drop"
    ordering: str = "auto"
    shards: int | None = None

    def __post_init__(self) -> None:
        if self.directed not in (True, False):
            raise InputError(f"directed must be True or False, not {self.directed!r}.")
        object.__setattr__(self, "directed", bool(self.directed))
        check_choice("duplicates", self.duplicates, DUPLICATES)
        check_choice("self_loops", self.self_loops, SELF_LOOPS)
        check_choice("ordering", self.ordering, ORDERINGS)
        if self.shards is not None:
            is_integer = isinstance(self.shards, Integral) and not isinstance(self.shards, bool)
            if not is_integer or not 1 <= self.shards <= MAX_SHARDS:
                raise InputError(
                    f"{name_option('shards')} must be an integer from 1 to {MAX_SHARDS:,}, not "
                    f"{self.shards!r}."
                )
            object.__setattr__(self, "shards", int(self.shards))
