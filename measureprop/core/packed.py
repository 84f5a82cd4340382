"""Distributions over many classes, stored as each node's top ``k`` classes and a uniform remainder.

A *packed* row holds ``k`` excesses over the remainder, descending; their ``k`` classes; and the
remainder, which is the probability of each unlisted class. An excess of 0 marks an empty slot.
"""

import numpy as np


def split_packed(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return views of the excesses, the classes and the remainder."""
    k = packed.shape[1] // 2
    return packed[:, :k], packed[:, k:-1], packed[:, -1:]


def unpack_rows(packed: np.ndarray, m: int) -> np.ndarray:
    """Return the (n, m) dense rows."""
    excess, classes, remainder = split_packed(packed)
    dense = np.repeat(remainder, m, axis=1)
    rows, slots = np.nonzero(excess)
    dense[rows, classes[rows, slots].astype(np.int64)] += excess[rows, slots]
    return dense
