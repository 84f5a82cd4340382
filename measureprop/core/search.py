"""Searching a sorted array for values that come in runs, such as the components of consecutive nodes."""

import numpy as np

from measureprop.jit.decorators import kernel


def find_indices(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Return the index of each of the non-negative `values` in `sorted_values`, or -1, as int32."""
    indices = np.array(values, np.int32)
    _replace_with_indices(indices, np.array(sorted_values, np.int32))
    return indices


@kernel
def _replace_with_indices(values: np.ndarray, sorted_values: np.ndarray) -> None:
    previous_value, index = -1, -1
    for i in range(len(values)):
        if values[i] != previous_value:  # Consecutive rows usually have the same component.
            previous_value, low, high = values[i], 0, len(sorted_values)
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if sorted_values[middle] < previous_value else (low, middle)
            index = low if low < len(sorted_values) and sorted_values[low] == previous_value else -1
        values[i] = index
