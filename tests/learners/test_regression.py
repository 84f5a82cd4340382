import numpy as np
import pytest
from scipy.spatial.distance import cdist

import measureprop as mp
from measureprop.learners.local_linear import smoothers


def make_problem(n, d, n_labeled, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) / np.sqrt(d)
    truth = np.sin(2 * X[:, 0]) + X[:, -1]
    return X, np.where(np.arange(n) < n_labeled, truth + rng.normal(0, 0.1, n), np.nan), truth


def solve_dense_llsr(X, y, bandwidth, gamma, ridge, k):
    """Return the intercepts that minimize the LLSR objective, by one dense least-squares solve."""
    n, d = X.shape
    squared_distances, labeled = cdist(X, X, "sqeuclidean"), np.flatnonzero(~np.isnan(y))
    w = np.exp(-squared_distances / (2 * bandwidth**2))
    rows, rhs = [], []
    for i in range(n):
        terms = [(j, w[i, j], True) for j in labeled[np.argsort(squared_distances[i, labeled])[:k]]]
        terms += [(j, gamma * w[i, j], False) for j in np.argsort(squared_distances[i])[1 : k + 1]]
        for j, weight, is_label in terms:
            row = np.zeros((n, d + 1))
            row[i] = 1, *(X[j] - X[i])
            row[j, 0] -= not is_label
            rows.append(np.sqrt(weight) * row.ravel())
            rhs.append(np.sqrt(weight) * y[j] if is_label else 0)
        for axis in range(d):
            row = np.zeros((n, d + 1))
            row[i, 1 + axis] = np.sqrt(
                ridge * sum(weight * squared_distances[i, j] for j, weight, _ in terms)
            )
            rows.append(row.ravel())
            rhs.append(0)
    return np.linalg.lstsq(np.array(rows), np.array(rhs))[0][:: d + 1]


@pytest.fixture(params=["band", "diagonal", "diagonal, then band"])
def either_preconditioner(request, monkeypatch):
    if request.param != "band":
        monkeypatch.setattr(smoothers, "_MAX_BAND_WIDTH", 0)
    if request.param == "diagonal, then band":
        monkeypatch.setattr(smoothers, "_WIDE_BAND_ITERATION", 2)


@pytest.mark.usefixtures("either_preconditioner")
@pytest.mark.parametrize(
    ("d", "k", "gamma", "ridge"),
    [(1, 99, 1, 1e-12), (3, 99, 0.1, 1e-12), (3, 5, 10, 0.01), (12, 4, 1, 0.1), (2, 99, 0, 0.01)],
)
def test_llsr_matches_the_dense_closed_form(d, k, gamma, ridge):
    X, y, _ = make_problem(24, d, 9)
    model = mp.LocalLinearRegressor(bandwidth=0.8, gamma=gamma, ridge=ridge, n_neighbors=k).fit(X, y)
    np.testing.assert_allclose(model.transduction_, solve_dense_llsr(X, y, 0.8, gamma, ridge, k), atol=1e-6)


def test_wkr_is_the_weighted_mean_of_the_labels():
    X, y, _ = make_problem(30, 2, 10)
    new = make_problem(5, 2, 0, seed=1)[0]
    w = np.exp(-cdist(new, X[:10], "sqeuclidean") / (2 * 0.5**2))
    predicted = mp.LocalLinearRegressor("wkr", bandwidth=0.5).fit(X, y).predict(new)
    np.testing.assert_allclose(predicted, w @ y[:10] / w.sum(axis=1), atol=1e-7)


@pytest.mark.usefixtures("either_preconditioner")
def test_llreg_matches_its_dense_form():
    X, y, _ = make_problem(25, 2, 10)
    options = {"bandwidth": 0.7, "ridge": 0.01, "n_neighbors": 99}
    hat = np.zeros((25, 25))
    for i in range(25):
        design = np.column_stack([np.ones(25), X - X[i]])
        squared_distances = ((X - X[i]) ** 2).sum(axis=1)
        w = np.exp(-squared_distances / (2 * 0.7**2)) * (np.arange(25) != i)
        penalty = 0.01 * (w @ squared_distances) * np.diag([0, 1, 1])
        hat[i] = np.linalg.solve((design.T * w) @ design + penalty, design.T * w)[0]
    target_weights = np.where(np.isnan(y), 1e-3, 1)
    anchors = np.where(np.isnan(y), mp.LocalLinearRegressor("llr", **options).fit(X, y).transduction_, y)
    residual_matrix = np.eye(25) - hat
    expected = np.linalg.solve(
        2 * residual_matrix.T @ residual_matrix + np.diag(target_weights), target_weights * anchors
    )
    model = mp.LocalLinearRegressor("llreg", gamma=2, **options).fit(X, y)
    np.testing.assert_allclose(model.transduction_, expected, atol=1e-6)


@pytest.mark.parametrize("d", [1, 4])
def test_linear_function_is_fitted_exactly(d):
    rng = np.random.default_rng(d)
    X, slope = rng.normal(size=(120, d)), rng.normal(size=d)
    y = X @ slope + 3
    model = mp.LocalLinearRegressor().fit(X[:100], np.where(np.arange(100) < 12, y[:100], np.nan))
    np.testing.assert_allclose(model.transduction_, y[:100], atol=1e-5)
    np.testing.assert_allclose(model.predict(X[100:]), y[100:], atol=1e-5)


@pytest.mark.parametrize("method", ["llsr", "llr", "wkr"])
def test_loo_error_matches_refitting(method):
    X, y, _ = make_problem(40, 2, 12)
    model = mp.LocalLinearRegressor(method, ridge=0.01).fit(X, y)
    refit = mp.LocalLinearRegressor(method, bandwidth=model.bandwidth_, gamma=model.gamma_, ridge=0.01)
    errors = [
        refit.fit(X, np.where(np.arange(40) == i, np.nan, y)).transduction_[i] - y[i] for i in range(12)
    ]
    assert model.loo_error_ == pytest.approx(np.mean(np.square(errors)), rel=1e-3)


def test_unlabeled_points_reduce_error_on_spiral():
    angle = np.random.default_rng(0).permutation(np.linspace(3, 16, 300))
    X = np.column_stack([angle * np.cos(angle), angle * np.sin(angle)])
    y = np.where(np.arange(300) < 20, angle, np.nan)
    errors = {
        method: np.mean((mp.LocalLinearRegressor(method, n_neighbors=8).fit(X, y).transduction_ - angle) ** 2)
        for method in ("llsr", "llr")
    }
    assert errors["llsr"] < errors["llr"] / 10


@pytest.mark.parametrize("n_labeled", [1, 2, 8])
def test_fewer_labels_than_dimensions_is_well_posed(n_labeled):
    X, y, _ = make_problem(50, 60, n_labeled)
    X[40:] = X[39]
    model = mp.LocalLinearRegressor(n_neighbors=6).fit(X, y)
    assert model.converged_
    assert np.abs(model.transduction_ - np.nanmean(y)).max() <= np.ptp(y[:n_labeled]) + 1e-9
    assert np.isfinite(model.predict(1e9 * X)).all()


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_fit_is_invariant_to_units(scale):
    X, y, _ = make_problem(50, 2, 15)
    expected = mp.LocalLinearRegressor().fit(X, y).transduction_
    scaled = mp.LocalLinearRegressor().fit((X + 100) * scale, y / scale).transduction_
    np.testing.assert_allclose(scaled * scale, expected, atol=1e-6)


def test_large_problem_is_tuned_on_subsample():
    X, y, truth = make_problem(2600, 1, 60)
    model = mp.LocalLinearRegressor(n_neighbors=8, n_folds=3).fit(X, y)
    assert model.score(X, np.where(abs(X[:, 0]) < 1.5, truth, np.nan)) > 0.98


def test_max_iter_warns(monkeypatch):
    monkeypatch.setattr(smoothers, "_MAX_BAND_WIDTH", 0)
    with pytest.warns(mp.ConvergenceWarning):
        model = mp.LocalLinearRegressor(bandwidth=0.3, gamma=10, ridge=0.1, max_iter=3).fit(
            *make_problem(60, 2, 9)[:2]
        )
    assert (model.converged_, model.n_iter_) == (False, 3)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([np.nan] * 3, {}, "No row has a target"),
        ([1, np.inf, 2], {}, "row 1"),
        (["a", 1, 2], {}, "real numbers"),
        ([1, 2, 3], {"bandwidth": 0}, "bandwidth"),
        ([1, 2, 3], {"method": "llr", "gamma": 1}, "no gamma"),
    ],
)
def test_invalid_input_is_rejected(y, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.LocalLinearRegressor(**options).fit(np.eye(3), y)


def test_oversized_problem_is_rejected():
    with pytest.raises(mp.InputError, match="limit for in-memory learners"):
        mp.LocalLinearRegressor(n_neighbors=10**5).fit(np.zeros((10**5, 1)), np.zeros(10**5))
