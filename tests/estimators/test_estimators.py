"""The estimators follow scikit-learn's conventions, and the drop-in replacements match its results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, exceptions, semi_supervised
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import measureprop as mp

X, TRUTH = datasets.load_iris(return_X_y=True)
LABELED_MASK = np.arange(150) % 10 == 0
Y = np.where(LABELED_MASK, TRUTH, -1)
ESTIMATORS = {
    mp.MeasurePropagation: "measure",
    mp.SquaredLossPropagation: "squared",
    mp.HarmonicFunction: "harmonic",
    mp.PoissonLearning: "poisson",
    mp.ModifiedAdsorption: "adsorption",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        *(estimator() for estimator in (*ESTIMATORS, mp.LabelSpreading, mp.LabelPropagation)),
        mp.HarmonicFunction(affinity="precomputed"),
    ],
    ids=repr,
)
def test_sklearn_estimator_checks_pass(estimator):
    expected = {"check_classifiers_classes": "It uses -1 as a class, and here -1 marks an unlabelled row."}
    outcomes = check_estimator(estimator, expected_failed_checks=expected)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimator_matches_propagate(estimator):
    model = clone(estimator(n_neighbors=8)).fit(X, Y)
    seeds = {int(row): int(Y[row]) for row in np.flatnonzero(LABELED_MASK)}
    features = X if estimator is mp.MeasurePropagation else None
    result = mp.propagate(
        mp.neighbor_graph(X, n_neighbors=8), seeds, ESTIMATORS[estimator], node_features=features
    )
    np.testing.assert_array_equal(model.transduction_, result.labels)
    np.testing.assert_allclose(model.label_distributions_, result.scores, atol=1e-6)
    assert model.score(X + 0.01, TRUTH) > 0.85


@pytest.mark.parametrize("missing_label", [-1, None, np.nan, "-1"])
def test_string_labels_are_preserved(missing_label):
    names = np.array(["setosa", "0", "virginica"], object)
    y = pd.Series(np.where(LABELED_MASK, names[TRUTH], missing_label), dtype=object)
    priors = dict.fromkeys(names, 1)
    pipeline = make_pipeline(StandardScaler(), mp.MeasurePropagation(priors=priors)).fit(pd.DataFrame(X), y)
    copy = pickle.loads(pickle.dumps(pipeline))
    assert copy.classes_.tolist() == sorted(names)
    assert np.mean(copy.predict(pd.DataFrame(X)) == names[TRUTH]) > 0.85


def test_precomputed_affinities_and_distances():
    graph, expected = mp.neighbor_graph(X), mp.MeasurePropagation(use_features=False).fit(X, Y)
    model = mp.MeasurePropagation(affinity="precomputed").fit(graph, Y)
    np.testing.assert_array_equal(model.transduction_, expected.transduction_)
    means = graph[:20] @ model.label_distributions_
    np.testing.assert_allclose(model.predict_proba(graph[:20]), means / means.sum(axis=1, keepdims=True))
    with pytest.raises(mp.InputError, match="must be square"):
        model.fit(graph[:, :20], Y)
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    by_distance = mp.MeasurePropagation(metric="precomputed").fit(distances, Y)
    assert np.mean(by_distance.predict(distances) == expected.predict(X)) > 0.97


@pytest.mark.parametrize("name", ["LabelSpreading", "LabelPropagation"])
@pytest.mark.parametrize("options", [{"gamma": 2}, {"kernel": lambda A, B: rbf_kernel(A, B, gamma=3)}])
def test_replacements_match_sklearn(name, options):
    options = options | {"tol": 1e-6, "max_iter": 5000} | ({"alpha": 0.7} if name == "LabelSpreading" else {})
    actual, expected = (getattr(library, name)(**options).fit(X, Y) for library in (mp, semi_supervised))
    assert actual.get_params().keys() == expected.get_params().keys()
    np.testing.assert_allclose(actual.label_distributions_, expected.label_distributions_, atol=2e-3)
    np.testing.assert_allclose(actual.predict_proba(X + 0.05), expected.predict_proba(X + 0.05), atol=2e-3)


@pytest.mark.parametrize("options", [{"kernel": "knn"}, {"gamma": 0.25}, {}])
def test_label_spreading_classifies_digits(options):
    digits, truth = (array[:400] for array in datasets.load_digits(return_X_y=True))
    y = np.where(np.arange(400) < 60, truth, -1)
    assert np.mean(mp.LabelSpreading(**options).fit(digits, y).transduction_ == truth) > 0.85


@pytest.mark.parametrize("estimator", [mp.MeasurePropagation, mp.LabelSpreading, mp.LabelPropagation])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_fit_is_scale_invariant_and_distant_queries_have_scores(estimator, scale):
    model = estimator().fit(scale * np.array([[0], [10], [100], [110]]), [1, -1, 2, -1])
    assert model.transduction_.tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(model.predict_proba([[1e12], [-1e300]]).sum(axis=1), 1)


def test_unreachable_rows_stay_unlabeled():
    with pytest.warns(UserWarning, match="2 of the rows"):
        model = mp.MeasurePropagation(n_neighbors=1, use_features=False).fit(
            [[0], [1], [50], [51]], ["a", None, None, None]
        )
    assert model.transduction_.tolist() == ["a", "a", -1, -1]
    assert model.status_.tolist() == ["seed", "inferred", "unreachable", "unreachable"]
    assert model.predict([[2], [49]]).tolist() == ["a", -1]


def test_max_iter_issues_sklearn_warning():
    with pytest.warns(exceptions.ConvergenceWarning):
        assert not mp.MeasurePropagation(max_iter=1).fit(X, Y).converged_


def test_invalid_input_is_rejected():
    with pytest.raises(mp.InputError, match="row 4"):
        mp.MeasurePropagation().fit(np.where(np.arange(150)[:, None] == 4, np.nan, X), Y)
    with pytest.raises(mp.InputError, match="No row has a label"):
        mp.MeasurePropagation().fit(X, np.full(150, -1))
