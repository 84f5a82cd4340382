"""Fields: arrays with one row per node."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    """A method's description of a field.

    Attributes
    ----------
    width : int
        The number of columns.
    gathered : bool
        Whether sweeps gather it, so that it needs ghost rows.
    saved : bool
        Whether it holds state between iterations, so that checkpoints include it.
    """

    width: int
    gathered: bool = False
    saved: bool = True
