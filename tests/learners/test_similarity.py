import numpy as np
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline

import measureprop as mp

LINE = np.array([[0.0], [1], [3], [7], [15]])


def measure_accuracy(model, X, y, n_labeled):
    model.fit(X, np.where(np.arange(len(y)) < n_labeled, y, -1))
    return model.score(X[n_labeled:], y[n_labeled:])


def test_naive_similarities_are_appended_to_features():
    X = np.random.default_rng(0).normal(size=(30, 4)) + 1e8
    features = mp.SimilarityFeatures(7, similarity="naive").fit(X)
    distances = np.linalg.norm(X[:, None] - X[features.landmark_rows_], axis=2)
    np.testing.assert_allclose(features.transform(X), np.hstack([X, 1 / (1 + distances)]))
    assert features.get_feature_names_out()[[3, 4]].tolist() == [
        "x3",
        f"similarity_{features.landmark_rows_[0]}",
    ]


def test_distances_within_distant_clusters_are_accurate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5)) + 1e9 * rng.integers(3, size=(40, 1))
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    naive = mp.SimilarityFeatures(similarity="naive", append=False).fit_transform(X)
    np.testing.assert_allclose(naive, 1 / (1 + distances), rtol=1e-10)


def test_ranks_are_evenly_spaced_and_ties_are_averaged():
    features = mp.SimilarityFeatures(append=False).fit(LINE)
    np.testing.assert_allclose(
        features.transform([[8], [2]]), [[-1, -0.25, 0.5, 1, -0.25], [0, 0.75, 0.75, -0.5, -1]]
    )


@pytest.mark.parametrize("options", [{}, {"similarity": "naive"}, {"metric": "cosine"}])
def test_sparse_input_gives_the_dense_result(options):
    X = sparse.random_array((40, 30), density=0.3, rng=0)
    features = mp.SimilarityFeatures(10, **options)
    np.testing.assert_allclose(
        features.fit_transform(X).toarray(), features.fit_transform(X.toarray()), atol=1e-7
    )


def test_custom_similarity_may_be_asymmetric_and_on_strings():
    def contains_landmark(word, landmark):
        return landmark in word

    features = mp.SimilarityFeatures(similarity=contains_landmark).fit(["cat", "cats", "dog"])
    np.testing.assert_array_equal(features.transform(["cat", "cats"]), [[1, 0, 0], [1, 1, 0]])
    np.testing.assert_array_equal(features.set_params(ranked=True).transform(["cat"]), [[1, -0.5, -0.5]])


def test_nan_similarity_is_rejected():
    with pytest.raises(mp.InputError, match="NaN"):
        mp.SimilarityFeatures(similarity=lambda a, b: np.nan).fit_transform(LINE)


def test_similarities_make_a_circle_separable():
    X, y = mp.make_circle(600, random_state=0)
    assert measure_accuracy(mp.Winnow(), X, y, 200) < 0.7
    assert measure_accuracy(make_pipeline(mp.SimilarityFeatures(200), mp.Winnow()), X, y, 200) > 0.9


def test_blobs_and_lines_needs_both_kinds_of_feature():
    X, y = mp.make_blobs_and_lines(1500, random_state=0)
    native = measure_accuracy(mp.Winnow(), X, y, 500)
    similarity_only, combined = (
        measure_accuracy(
            make_pipeline(mp.SimilarityFeatures(200, similarity="naive", append=append), mp.Winnow()),
            X,
            y,
            500,
        )
        for append in (False, True)
    )
    assert combined > max(native, similarity_only) + 0.03


def test_margins_match_definition():
    y = [0, 0, 1, 1, -1]
    s = 1 / (1 + abs(LINE - LINE.T))
    expected = [
        s[0, 1] - s[0, 2:4].mean(),
        s[1, 0] - s[1, 2:4].mean(),
        s[2, 3] - s[2, :2].mean(),
        s[3, 2] - s[3, :2].mean(),
    ]
    np.testing.assert_allclose(mp.similarity_margins(LINE, y, similarity="naive"), expected)

    from matplotlib.figure import Figure

    axes = mp.plot_margins(LINE, y, Figure().subplots(), similarity="naive")
    np.testing.assert_allclose(axes.lines[0].get_ydata(), sorted(expected))


def test_gong_has_the_stated_noise():
    X, y = mp.make_gong(5000, random_state=0)
    assert np.var(y - np.sin(15 / X[:, 0]) / X[:, 0]) == pytest.approx(0.1, rel=0.1)
