import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

import measureprop as mp


def make_disjunction(n_rows, d, r, seed=0):
    """Return random bits and the OR of the first `r`, which is true in about half of the rows."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, d)) < 0.5
    X[:, :r] = rng.random((n_rows, r)) < 1 - 0.5 ** (1 / r)
    return X, X[:, :r].any(axis=1)


def run_reference_winnow(X, signs, rate, margin):
    """Return the mean normalized weights and the mistake count of one pass, by the definition."""
    X = np.column_stack([X / abs(X).max(axis=0), np.ones(len(X))])
    theta, history, mistakes = np.zeros(X.shape[1]), [], 0

    def compute_weights():
        return np.sinh(theta) / np.cosh(theta).sum()

    for x, sign in zip(X, signs, strict=True):
        mistakes += (compute_weights() @ x > 0) != (sign > 0)
        if sign * (compute_weights() @ x) <= margin:
            theta += rate * sign * x
        history.append(compute_weights())
    return np.mean(history, axis=0), mistakes


@pytest.mark.parametrize("margin", [0, 0.1, 1])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.asfortranarray])
def test_one_pass_matches_the_definition(margin, form):
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(400, 6))
        * (rng.random((400, 6)) < [1, 0.6, 0.6, 0.6, 0.6, 0.6])
        * [1, 10, 100, 1, 1, 0.01]
    )
    y = np.where(X[:, 0] + rng.normal(size=400) > 0, 1, -1)
    model = mp.Winnow(0.9, margin=margin).partial_fit(form(X), y)
    weights, mistakes = run_reference_winnow(X, y, 0.9, margin)
    np.testing.assert_allclose(
        np.append(model.coef_ * abs(X).max(axis=0), model.intercept_), weights, atol=1e-9
    )
    assert model.mistakes_ == [mistakes]


@pytest.mark.parametrize(("d", "r"), [(100, 3), (4000, 3), (1000, 5)])
def test_sparse_disjunction_is_learned_within_littlestone_bound(d, r):
    X, y = make_disjunction(3000, d, r)
    model = mp.Winnow().partial_fit(X[:2500], y[:2500])
    assert model.mistakes_[0] <= 2 + 3 * r * (1 + np.log2(d))
    assert set(np.argsort(model.coef_[0])[-r:]) == set(range(r))
    assert model.score(X[2500:], y[2500:]) == 1


def test_partial_fit_is_invariant_to_batch_size():
    X, y = make_disjunction(120, 30, 2)
    single_batch, incremental = mp.Winnow().partial_fit(X, y), mp.Winnow()
    for row in range(120):
        incremental.partial_fit(X[row : row + 1], y[row : row + 1], classes=[False, True])
    np.testing.assert_allclose(incremental.coef_, single_batch.coef_)


def test_multiclass_fit_skips_unlabeled_rows():
    X, truth = make_blobs(200, n_features=8, centers=4, random_state=0)
    names = np.array(["a", "b", "c", "d"], object)[truth]
    model = mp.Winnow().fit(X, np.where(np.arange(200) < 80, names, None))
    assert model.score(X, names) > 0.98
    np.testing.assert_array_equal(
        model.coef_, mp.Winnow().fit(X, np.where(np.arange(200) < 80, truth, -1)).coef_
    )


def test_multiclass_weights_match_binary_fits():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 23)) * (rng.random((90, 23)) < 0.6), rng.integers(5, size=90)
    binary_coefficients = [mp.Winnow(n_epochs=3).fit(X, y == label).coef_[0] for label in range(5)]
    for form in np.asarray, sparse.csr_array:
        np.testing.assert_allclose(
            mp.Winnow(n_epochs=3).fit(form(X), y).coef_, binary_coefficients, atol=1e-12
        )


def test_long_runs_on_noise_stay_finite():
    rng = np.random.default_rng(0)
    model = mp.Winnow(5, margin=1, n_epochs=300).fit(rng.normal(size=(50, 4)), rng.integers(2, size=50))
    assert np.isfinite(model.coef_).all()


def test_new_class_is_rejected_after_first_batch():
    model = mp.Winnow().partial_fit(np.eye(2), ["a", "b"])
    with pytest.raises(mp.InputError, match="'c' is not one of"):
        model.partial_fit(np.eye(2), ["a", "c"])
