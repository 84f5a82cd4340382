import pytest
from sklearn.utils.estimator_checks import check_estimator

import measureprop as mp

ESTIMATORS = [
    mp.RandomizedMincut(n_cuts=2),
    mp.RandomizedMincut("precomputed", n_cuts=2),
    mp.LocalLinearRegressor(n_neighbors=5, n_folds=2),
    mp.SimilarityFeatures(10),
    mp.Winnow(),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_sklearn_estimator_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
