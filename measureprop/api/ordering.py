"""`measureprop.order`: compute a node ordering without building a graph."""

from typing import Any

import numpy as np

from measureprop.core.csr import symmetrize_pattern
from measureprop.core.validation import check_choice
from measureprop.ordering.blocks import BlockedPattern
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.in_memory.validation import validate_matrix
from measureprop.partition.options import ORDERINGS


def order(matrix: Any, method: str = "auto") -> np.ndarray:
    """Renumber a graph's nodes so that neighbors have nearby numbers.

    Parameters
    ----------
    matrix : (n, n) scipy sparse matrix, or dense array
        Non-negative weights. Only the sparsity pattern is used, and direction is ignored.
    method : {"auto", "cluster", "rcm", "greedy", "none"}
        "cluster" lays out a hierarchy of compact clusters, which suits both the cache and
        sharding. "rcm" is reverse Cuthill-McKee, the cheapest. "greedy" is the ordering of
        Subramanya and Bilmes. "auto" is "cluster", unless the input order is about as good.

    Returns
    -------
    old_of_new : (n,) int32
        ``matrix[old_of_new][:, old_of_new]`` is the reordered matrix.

    Examples
    --------
    >>> import numpy as np, measureprop as mp
    >>> path = np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]])  # Node 0 is in the middle.
    >>> mp.order(path, "rcm").tolist()
    [2, 0, 1]
    """
    check_choice("method", method, ORDERINGS)
    rows, statistics = validate_matrix(matrix)
    if not statistics.symmetric or statistics.min_weight == 0:  # The symmetry test ignores stored zeros.
        rows = symmetrize_pattern(rows)
    return compute_ordering(BlockedPattern.from_csr(rows.indptr, rows.columns), method).old_of_new
