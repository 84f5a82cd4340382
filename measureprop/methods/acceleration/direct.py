"""The direct solver of the coarsest level, by a dense Cholesky factorization on the driver.

LAPACK's threads would busy-wait after each call, and compete with those of the next sweep.
"""

import numpy as np

from measureprop.core.topology import CoarseLevel
from measureprop.jit.decorators import kernel
from measureprop.partition.ghosts import compute_global_columns

# Added to the diagonal. It bounds the amplification of rounding errors in a singular system.
_REGULARIZATION_ULPS = 100


class DirectSolver:
    """Solves ``(diag(d) − coupling · W) x = b`` on `level`, with one column ``d`` of `diagonals` per fold.

    A zero in ``d`` fixes that row of ``x`` at 0.
    """

    def __init__(self, level: CoarseLevel, coupling: float, diagonals: np.ndarray) -> None:
        off_diagonal = np.zeros((level.n_nodes, level.n_nodes))
        for shard in map(level.read_shard, range(level.n_shards)):
            rows = np.repeat(np.arange(shard.start, shard.stop), np.diff(shard.indptr))
            off_diagonal[rows, compute_global_columns(shard)] = shard.weights
        off_diagonal *= -coupling
        self._factors, regularization = [], _REGULARIZATION_ULPS * float(np.finfo(diagonals.dtype).eps)
        for diagonal in diagonals.T.astype(np.float64):
            factor = off_diagonal.copy()
            np.fill_diagonal(factor, np.where(diagonal > 0, (1 + regularization) * diagonal, np.inf))
            _factor_cholesky(factor)
            self._factors.append(factor)

    def solve_system(self, right_hand_side: np.ndarray) -> np.ndarray:
        """Return ``x``, given ``b`` of shape (n_nodes, n_folds * m)."""
        columns = np.array(right_hand_side.T, np.float64, order="C")
        for factor, fold in zip(
            self._factors, columns.reshape(len(self._factors), -1, columns.shape[1]), strict=True
        ):
            _solve_factored(factor, fold)
        return columns.T


@kernel
def _factor_cholesky(a: np.ndarray) -> None:
    """Overwrite `a`, which is ``UᵀU``, with ``U`` above its diagonal, ``Uᵀ`` below, and ``1 / U_ii``."""
    n = np.uint64(len(a))
    for i in range(n):
        row = a[i]
        for k in range(i):
            above, factor = a[k], a[k, i]
            if factor != 0:
                for j in range(i, n):
                    row[j] -= factor * above[j]
        scale = 1 / np.sqrt(row[i]) if row[i] > 0 else 0.0
        for j in range(i, n):
            row[j] *= scale
            a[j, i] = row[j]
        row[i] = scale


@kernel
def _solve_factored(factor: np.ndarray, columns: np.ndarray) -> None:
    """Solve for each row of `columns` in place, given the result of `_factor_cholesky`."""
    n, one = np.uint64(len(factor)), np.uint64(1)
    for position in range(2 * len(factor)):
        forward = position < len(factor)
        i = np.uint64(position if forward else 2 * len(factor) - 1 - position)
        row, start, stop = factor[i], i + one if forward else np.uint64(0), n if forward else i
        for y in range(len(columns)):
            column = columns[y]
            solution = column[i] = column[i] * row[i]
            for j in range(start, stop):
                column[j] -= solution * row[j]
