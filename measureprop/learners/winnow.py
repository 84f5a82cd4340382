"""Balanced Winnow (Littlestone, 1988 and 1989), for real-valued features and several classes.

Each feature has a positive and a negative weight. A row that is misclassified or within the margin
multiplies them by ``exp(±rate · y · x)``. The number of mistakes grows with the logarithm of the
number of features, so thousands of similarity features cost few labels.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop.core.errors import InputError
from measureprop.core.validation import check_count, check_number
from measureprop.learners.validation import check_features, check_memory, check_targets, find_labeled_rows
from measureprop.learners.winnow_weights import WinnowWeights
from measureprop.neighbors.points import Points


class Winnow(ClassifierMixin, BaseEstimator):
    """A linear classifier with multiplicative updates, for many features of which few matter.

    Rows whose label is -1, None or NaN are skipped, so that it can follow `SimilarityFeatures` in a
    pipeline. Multiclass problems use one-vs-rest. Features need no scaling: each is mapped into
    [-1, 1] using its range so far.

    Parameters
    ----------
    learning_rate : float
        A weight changes by at most ``exp(learning_rate)`` times in one update.
    margin : float, from 0 to 1
        Update on every row whose signed score, with the weights normalized to sum to 1, is at most this.
        With 0, only mistakes cause updates.
    n_epochs : int
        The number of passes in `fit`, each in a new random order.
    average : bool
        Predict by the mean of the weights over all rows seen, which is more stable on noisy data.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : (m,) array
    coef_, intercept_ : (m, d) and (m,) arrays; one row if there are two classes
    mistakes_ : int array, one for each row of `coef_`
        The online mistake count: rows misclassified by the current weights when presented.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((400, 200)) < 0.3
    >>> y = X[:, 3] | X[:, 70]
    >>> Winnow().fit(X[:300], y[:300]).score(X[300:], y[300:])
    1.0
    """

    def __init__(
        self,
        learning_rate: float = 0.4,
        *,
        margin: float = 0.02,
        n_epochs: int = 30,
        average: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.learning_rate = learning_rate
        self.margin = margin
        self.n_epochs = n_epochs
        self.average = average
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Reset the weights and train on (n, d) features, dense or sparse, and (n,) labels."""
        X = check_features(self, X, reset=True)
        rows, labels = find_labeled_rows(check_targets(y, X.shape[0]))
        n_epochs = check_count("n_epochs", self.n_epochs, maximum=10**5)
        self._initialize_weights(np.unique(labels))
        shuffle_seeds = check_random_state(self.random_state).randint(2**31, size=n_epochs)
        self._update_weights(X[rows], labels, shuffle_seeds)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Train for one pass over the rows of `X`, in order.

        The first call fixes the classes: those in `classes`, or else those in its `y`.
        """
        is_first_call = not hasattr(self, "classes_")
        X = check_features(self, X, reset=is_first_call)
        classes = None if classes is None else np.unique(classes)
        if not is_first_call and classes is not None and not np.array_equal(classes, self.classes_):
            raise InputError(f"The classes were fixed as {self.classes_.tolist()} by the first call.")
        rows, labels = find_labeled_rows(
            check_targets(y, X.shape[0]), classes if is_first_call else self.classes_
        )
        if is_first_call:
            self._initialize_weights(np.unique(labels) if classes is None else classes)
        if len(unknown_labels := labels[~np.isin(labels, self.classes_)]):
            raise InputError(
                f"The label {unknown_labels.tolist()[0]!r} is not one of {self.classes_.tolist()}. "
                "Give all the classes to the first call of partial_fit, as classes=."
            )
        if len(rows):
            self._update_weights(X[rows], labels, [None])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return (n, m) scores; with two classes (n,), positive for ``classes_[1]``."""
        check_is_fitted(self)
        scores = check_features(self, X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each row of `X`."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _initialize_weights(self, classes: np.ndarray) -> None:
        n_models = 1 if len(classes) == 2 else len(classes)
        check_memory(48 * n_models * self.n_features_in_, "The weights", "Use fewer features or classes.")
        self.classes_, self._weights = classes, WinnowWeights(n_models, self.n_features_in_)

    def _update_weights(self, X: Points, labels: np.ndarray, shuffle_seeds: Any) -> None:
        rate = check_number("learning_rate", self.learning_rate, maximum=5, exclude_minimum=True)
        margin = check_number("margin", self.margin, maximum=1)
        model_indices = np.searchsorted(self.classes_, labels) - (len(self.classes_) == 2)
        self._weights.run_epochs(X, model_indices, shuffle_seeds, rate, margin)
        self.coef_, self.intercept_ = self._weights.compute_linear_model(self.average)
        self.mistakes_ = self._weights.mistakes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
