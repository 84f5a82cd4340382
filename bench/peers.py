"""Other libraries' methods, on a weight matrix and some labelled rows. Classes are numbered from 0."""

import numpy as np
import scipy.sparse as sp


def make_graph_learning_model(name, matrix):
    """GraphLearning's learner of this name, not yet fitted."""
    import graphlearning

    return getattr(graphlearning.ssl, name)(sp.csr_matrix(matrix))


def fit_label_spreading(matrix, rows, labels, **options):
    """scikit-learn's LabelSpreading, fitted."""
    from sklearn.semi_supervised import LabelSpreading

    model = LabelSpreading(kernel=lambda *_: sp.csr_matrix(matrix, copy=True), **options)
    return model.fit(np.zeros((matrix.shape[0], 1)), _build_label_vector(matrix, rows, labels))


def predict_with_peer(peer, matrix, rows, labels):
    """Every node's class under "Poisson", "Laplace", "diffusion", "LINK" or "spreading ALPHA"."""
    matrix = sp.csr_matrix(matrix, dtype=np.float64)
    if peer == "LINK":
        return predict_probabilities(matrix, rows, labels).argmax(axis=1)
    if peer in ("Poisson", "Laplace"):
        return make_graph_learning_model(peer.lower(), matrix).fit_predict(rows, labels)
    if peer == "diffusion":
        from sknetwork.classification import DiffusionClassifier

        return DiffusionClassifier().fit_predict(matrix, _build_label_vector(matrix, rows, labels))
    alpha = float(peer.split()[1])
    max_iter = 30 if alpha == 0.2 else 1000
    return fit_label_spreading(matrix, rows, labels, alpha=alpha, max_iter=max_iter).transduction_


def predict_probabilities(features, rows, labels, regularization=1.0):
    """Every row's class probabilities under scikit-learn's logistic regression."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=1 / regularization).fit(features[rows], labels).predict_proba(features)


def embed_features(features):
    """Standardized columns; or for sparse input 128 singular vectors of tf-idf, with rows of unit length."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize, scale

    if not sp.issparse(features):
        return scale(features.astype(np.float64)) / np.sqrt(features.shape[1])
    weighted = TfidfTransformer().fit_transform(features)
    return normalize(TruncatedSVD(min(128, min(features.shape) - 1), random_state=0).fit_transform(weighted))


def smooth_rows(matrix, values, damping, steps=10):
    """Personalized PageRank of each column of `values`, on the symmetrically normalized `matrix`."""
    scale = sp.diags(1 / np.sqrt(np.maximum(np.ravel(matrix.sum(axis=1)), 1e-30)))
    normalized, smoothed = scale @ matrix @ scale, values
    for _ in range(steps):
        smoothed = damping * (normalized @ smoothed) + (1 - damping) * values
    return smoothed


def predict_with_feature_peers(matrix, embedding, smoothed_embedding, rows, labels):
    """Every node's class under logistic regression, Correct and Smooth, and smoothed logistic regression."""
    probabilities = predict_probabilities(embedding, rows, labels, 0.1)
    targets, errors = np.eye(probabilities.shape[1])[labels], np.zeros_like(probabilities)
    errors[rows] = targets - probabilities[rows]
    spread = smooth_rows(matrix, errors, 0.8)
    norms = np.abs(spread).sum(axis=1, keepdims=True)
    corrected = probabilities + np.abs(errors).sum() / len(rows) * spread / np.maximum(norms, 1e-3)
    corrected[rows] = targets
    return {
        "logistic": probabilities.argmax(axis=1),
        "Correct and Smooth": smooth_rows(matrix, corrected, 0.8).argmax(axis=1),
        "smoothed logistic": predict_probabilities(smoothed_embedding, rows, labels, 0.1).argmax(axis=1),
    }


def _build_label_vector(matrix, rows, labels):
    label_vector = np.full(matrix.shape[0], -1)
    label_vector[rows] = labels
    return label_vector
