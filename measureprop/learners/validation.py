"""Validation of the learners' parameters, features and partly labeled targets."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_random_state, column_or_1d, validate_data

from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.neighbors.points import Points, as_points, check_non_negative

MAX_BYTES = 16 * 10**9


def check_memory(n_bytes: float, description: str, hint: str) -> None:
    """Raise `InputError`, with `description` and `hint`, if `n_bytes` exceeds `MAX_BYTES`."""
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"{description} would need {format_bytes(n_bytes)}; the limit for in-memory learners is "
            f"{format_bytes(MAX_BYTES)}. {hint}"
        )


def as_integer_seed(random_state: Any) -> int:
    """Convert scikit-learn's `random_state` to an integer, which can be stored or sent to a worker."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def check_features(estimator: Any, X: Any, reset: bool) -> Points:
    """Return `X` as finite numbers. Record its feature count and names if `reset`, else compare them."""
    tags = estimator.__sklearn_tags__().input_tags
    sparse_format = "csr" if tags.sparse else False
    points = as_points(
        check_array(X, sparse_format, ensure_all_finite=False, estimator=estimator, input_name="X")
    )
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if tags.positive_only:
        check_non_negative(points)
    return points


def check_targets(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a vector of length `n_rows`."""
    if y is None:
        raise InputError("This learner requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
        y = np.asarray(y, dtype=object)  # Otherwise NumPy converts a NaN among strings to "nan".
    y = np.asarray(y)
    y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(y):,}. Give one target for each row.")
    return y


def find_labeled_rows(
    y: np.ndarray, classes: np.ndarray | None = None, allow_signed_labels: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the labeled rows of `y`, and their labels.

    None, NaN, -1 and "-1" (its form in a string array) mark unlabeled rows. However, -1 is a class if it
    is in `classes`, or if `classes` is None, `allow_signed_labels` is set and the only other label is 1.
    """
    if y.dtype == object:
        rows = np.flatnonzero([isinstance(label, str) or _is_number(label) for label in y])
    else:
        rows = np.flatnonzero(y == y)
    if y.dtype.kind in "ifOU":
        is_minus_one = (y[rows] == -1) | (y[rows] == "-1")
        if classes is None:
            is_class = allow_signed_labels and not is_minus_one.all() and (y[rows[~is_minus_one]] == 1).all()
        else:
            is_class = not {-1, "-1"}.isdisjoint(classes.tolist())
        rows = rows if is_class else rows[~is_minus_one]
    labels = y[rows]
    if y.dtype == object:
        is_text = {isinstance(label, str) for label in labels}
        if len(is_text) > 1:
            raise InputError(
                "y mixes text and numbers. Give labels of one kind, with -1 for unlabelled rows."
            )
        labels = labels if True in is_text else np.array(labels.tolist())
    if len(rows):
        check_classification_targets(np.unique(labels).repeat(2))
    elif classes is None:
        raise InputError("No row has a label: y holds only -1, None or NaN. Label a row of each class.")
    return rows, labels


def _is_number(label: Any) -> bool:
    return isinstance(label, Integral | np.bool_) or (isinstance(label, Real) and not math.isnan(label))
