"""The interface through which the solvers apply a preconditioner."""

from typing import Protocol

CORRECTION_FIELD = "correction"  # On level 1, the result of a cycle.


class Preconditioner(Protocol):
    """A symmetric, positive semidefinite ``B`` that approximately inverts a system on the aggregates.

    ``P`` copies each aggregate's value to its members. ``B`` retains nothing between cycles, so
    checkpoints omit it.
    """

    def run_cycle(self, residual_field: str) -> float:
        """Write ``B Pᵀ r`` to `CORRECTION_FIELD` of level 1, and return ``r · P B Pᵀ r``."""
