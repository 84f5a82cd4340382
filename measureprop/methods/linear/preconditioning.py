"""The multigrid preconditioner of conjugate gradients: ``M⁻¹ = diag(a)⁻¹ + Θ P B Pᵀ Θ``.

A row's *anchor fraction* ``f`` is the part of its diagonal that its free neighbors do not balance:
``f = A 1 / a``. The correction is weighted by ``Θ = diag(1 − f)``, so it vanishes at fixed rows and at rows
with only fixed neighbors. With that weight, a row anchors its aggregate by ``a f (1 − f)``.
"""

from measureprop.engine.engine import Engine
from measureprop.engine.step import In, InOut, NeighborSum, Out, Sum, step
from measureprop.jit.simd import minimum, where_positive, zeros_like
from measureprop.methods.acceleration.multigrid import Multigrid
from measureprop.methods.acceleration.preconditioner import CORRECTION_FIELD, Preconditioner

_CORRECTION_WEIGHT = 0.6  # The factor of B.
_MAX_ANCHOR_RATIO = 0.04  # Above it, the diagonal alone is faster.
_MIN_ANCHOR_FRACTION = 1e-6  # Smaller ones are rounding errors.


@step
def write_free_mask(m: int, diagonal: In, direction: Out) -> None:
    for y in range(m):
        direction[y] = where_positive(diagonal, 1.0, 0.0)


@step
def _write_anchor_fraction(
    m: int, p: In, diagonal: In, anchor_fraction: Out, anchor: Sum, stiffness: Sum
) -> None:
    fraction = where_positive(p[0] - _MIN_ANCHOR_FRACTION, minimum(p[0], 1.0), 0.0)
    anchor_fraction[0] = fraction = where_positive(diagonal, fraction, 1.0)
    anchor[0], stiffness[0] = diagonal * fraction * (1 - fraction), diagonal * (1 - fraction)


@step
def _write_anchor(m: int, diagonal: In, anchor_fraction: In, p: Out) -> None:
    for y in range(m):
        p[y] = diagonal * anchor_fraction * (1 - anchor_fraction)


@step
def _update_direction(
    m: int, neighbor_sum: NeighborSum, residual: In, diagonal: In, anchor_fraction: In, beta: In,
    direction: InOut, slope: Sum,
) -> None:  # fmt: skip
    total, factor = zeros_like(diagonal), _CORRECTION_WEIGHT * (1 - anchor_fraction)
    for y in range(m):
        direction[y] = residual[y] + factor * neighbor_sum[y] + beta * direction[y]
        total += diagonal * residual[y] * direction[y]
    slope[0] = total


def fill_anchor_fraction(engine: Engine) -> bool:
    """Fill the field from ``p = A v / a``, for the `write_free_mask` ``v``. Return whether multigrid pays."""
    sums = engine.run_sweep(_write_anchor_fraction)
    return sums["anchor"] < _MAX_ANCHOR_RATIO * sums["stiffness"]


def create_multigrid(engine: Engine, coupling: float) -> Preconditioner:
    """Return the cycle for the current diagonal. It overwrites the field ``p``."""
    engine.run_sweep(_write_anchor)
    return Multigrid(engine, coupling, "p")


def update_direction(
    engine: Engine, preconditioner: Preconditioner, residual_norm: float, beta_factor: float
) -> float:
    """Set ``direction = M⁻¹ r + β direction`` with ``β = beta_factor · r·M⁻¹ r``, and return ``r·direction``.

    The field ``p`` holds ``Θ r``, and `residual_norm` is ``r·diag(a)⁻¹ r``.
    """
    beta = beta_factor * (residual_norm + _CORRECTION_WEIGHT * preconditioner.run_cycle("p"))
    return engine.run_sweep(_update_direction, CORRECTION_FIELD, gather_level=1, beta=beta)["slope"]
