"""Classification metrics, accumulated over chunks of predicted and true labels."""

import math
from collections import Counter
from typing import Any

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.evaluation.break_even import BreakEvenAccumulator
from measureprop.evaluation.evaluation import Evaluation
from measureprop.results.summary import to_json_label

_MAX_BINS = 10
# Held-out seeds predict one another, so the variance exceeds that of a permutation test.
_SIGNAL_DEVIATIONS = 3.5
_MIN_SAMPLE_SIZE = 20


class MetricsAccumulator:
    """Accumulates confusion counts. Stores a confidence and a correctness flag per node.

    `member_counts` is the total number of nodes that will be added for each of `classes`.
    """

    def __init__(self, classes: list[Any], member_counts: np.ndarray) -> None:
        self._classes, self._member_counts = classes, member_counts
        self._break_evens: dict[int, BreakEvenAccumulator] = {}
        self._cells: Counter[int] = Counter()  # Keyed by true * (m + 1) + predicted + 1.
        self._unlabeled_counts: Counter[str] = Counter()
        self._first_class_counts = np.zeros(len(classes), np.int64)  # Labelled nodes per first true class.
        self._first_match_count = 0  # Nodes whose prediction is their first true class.
        self._confidences: list[np.ndarray] = []
        self._correctness: list[np.ndarray] = []

    def add_predictions(
        self,
        truth: Seeds,
        label: np.ndarray,
        status: np.ndarray,
        statuses: tuple[str, ...],
        confidence: np.ndarray | None,
    ) -> None:
        """Add each node of `truth`: its class or -1, its index in `statuses`, and any `confidence`.

        A node with several true labels is correct if it has any of them.
        """
        m, start_offsets, is_labeled = len(self._classes), truth.start_offsets, label >= 0
        is_match = truth.label == np.repeat(label, np.diff(start_offsets, append=len(truth.node)))
        is_correct, first_label = np.logical_or.reduceat(is_match, start_offsets), truth.label[start_offsets]
        true = np.where(is_correct, label, first_label).astype(np.int64)
        cells, counts = np.unique(true * (m + 1) + label + 1, return_counts=True)
        self._cells.update(dict(zip(cells.tolist(), counts.tolist(), strict=True)))
        for name, count in zip(statuses, np.bincount(status[~is_labeled]).tolist(), strict=False):
            self._unlabeled_counts[name] += count
        self._first_class_counts += np.bincount(first_label[is_labeled], minlength=m)
        self._first_match_count += int(np.count_nonzero(first_label == label))
        if confidence is not None:
            self._confidences.append(confidence[is_labeled])
            self._correctness.append(is_correct[is_labeled])

    def add_scores(self, y: int, scores: np.ndarray, is_member: np.ndarray) -> None:
        """Add `scores` for the PRBEP of class `y`. Nodes that are never added tie for the lowest rank."""
        if y not in self._break_evens and self._member_counts[y]:
            self._break_evens[y] = BreakEvenAccumulator(int(self._member_counts[y]))
        if y in self._break_evens:
            self._break_evens[y].add_scores(scores, is_member)

    def build_evaluation(
        self, basis: str, left_out: dict[str, int], calibrated: bool, ranked: bool
    ) -> Evaluation:
        """Return the metrics, with each class's PRBEP if `ranked`. Consumes the scores, so call it once."""
        classes, member_counts, m = self._classes, self._member_counts, len(self._classes)
        cells, counts = np.array(sorted(self._cells.items())).T
        true, predicted_class, n = cells // (m + 1), cells % (m + 1) - 1, int(counts.sum())
        predicted = np.bincount(predicted_class + 1, counts, m + 1)[1:].astype(np.int64)
        support, correct, unlabeled = (
            np.bincount(true, counts * mask, m).astype(np.int64)
            for mask in (True, true == predicted_class, predicted_class < 0)
        )
        accuracy = int(correct.sum()) / n
        majority_class, majority_fraction = int(member_counts.argmax()), int(member_counts.max()) / n
        with np.errstate(invalid="ignore"):
            precision, recall = correct / predicted, correct / support
            f1 = 2 * correct / (support + predicted)
        columns = {
            "label": list(map(to_json_label, classes)),
            "support": support.tolist(),
            "predicted": predicted.tolist(),
            "unlabelled": unlabeled.tolist(),
            "precision": _replace_nan_with_none(precision),
            "recall": _replace_nan_with_none(recall),
            "f1": _replace_nan_with_none(f1),
            "prbep": [self._compute_prbep(y, n) if ranked and member_counts[y] else None for y in range(m)],
        }
        signal, conclusion = _detect_signal(
            self._first_class_counts, predicted, self._first_match_count, accuracy > majority_fraction
        )
        bins = _compute_reliability_bins(self._confidences, self._correctness)
        error, noise = _compute_calibration_error(bins) if calibrated and bins else (None, None)
        n_true = int(np.count_nonzero(member_counts))
        return Evaluation(
            basis=basis,
            n_scored=n,
            left_out={cause: int(count) for cause, count in left_out.items() if count},
            unlabelled={name: count for name, count in self._unlabeled_counts.items() if count},
            accuracy=accuracy,
            balanced_accuracy=float(np.nanmean(recall)),
            macro_f1=float(np.nanmean(f1)),
            accuracy_interval=compute_wilson_interval(accuracy, n),
            baseline={
                "label": to_json_label(classes[majority_class]),
                "accuracy": majority_fraction,
                "balanced_accuracy": 1 / n_true,
                "macro_f1": 2 * majority_fraction / (1 + majority_fraction) / n_true,
            },
            signal=signal,
            verdict=conclusion,
            classes=[dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            confusions=np.column_stack([true, predicted_class, counts]).tolist(),
            calibrated=calibrated,
            reliability=bins,
            calibration_error=error,
            calibration_noise=noise,
        )

    def _compute_prbep(self, y: int, n_nodes: int) -> float:
        empty = BreakEvenAccumulator(int(self._member_counts[y]))
        return self._break_evens.pop(y, empty).compute_prbep(n_nodes)


def _replace_nan_with_none(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def compute_wilson_interval(accuracy: float, n: float) -> list[float]:
    z_squared_over_n = 1.96**2 / n
    half_width = math.sqrt(z_squared_over_n * accuracy * (1 - accuracy) + z_squared_over_n**2 / 4)
    center, scale = accuracy + z_squared_over_n / 2, 1 + z_squared_over_n
    return [min(max((center + offset) / scale, 0.0), 1.0) for offset in (-half_width, half_width)]


def _compute_calibration_error(bins: list[dict[str, float]]) -> tuple[float, float]:
    n = sum(row["count"] for row in bins)
    total_error = sum(row["count"] * abs(row["accuracy"] - row["confidence"]) for row in bins)
    total_noise = sum(_compute_binomial_deviation(row["count"], row["confidence"]) for row in bins)
    return total_error / n, total_noise / n


def _compute_binomial_deviation(n: float, p: float) -> float:
    """Return the mean absolute deviation of Binomial(`n`, `p`), by de Moivre's formula."""
    if not 0 < p < 1:
        return 0.0
    k = min(math.floor(n * p) + 1, n)
    log_combinations = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return 2 * k * math.exp(log_combinations + k * math.log(p) + (n - k + 1) * math.log1p(-p))


def describe_signal(beats_majority: bool) -> str:
    if beats_majority:
        return "The labels beat both chance and the majority class."
    return "The labels beat chance, but giving every node the majority class is as accurate or more."


def _detect_signal(
    true: np.ndarray, predicted: np.ndarray, match_count: int, beats_majority: bool
) -> tuple[bool | None, str]:
    """Test `match_count` against its mean and variance under permutation, given both counts per class."""
    n, a, b = int(true.sum()), true.astype(np.float64), predicted.astype(np.float64)
    expected = a @ b / max(n, 1)
    variance = float(expected**2 + a @ b - (a * b) @ (a + b) / max(n, 1)) / max(n - 1, 1)
    excess = match_count - expected
    # The added 1 covers rare classes, for which the normal approximation is poor.
    threshold = 1 + _SIGNAL_DEVIATIONS * math.sqrt(max(variance, 0))
    if excess > threshold:
        return True, describe_signal(beats_majority)
    if n < _MIN_SAMPLE_SIZE or np.count_nonzero(a) < 2:
        return None, "Too few labelled nodes, or true classes, to tell whether the graph carries any signal."
    if excess < -threshold:
        return False, "No signal: the labels are worse than chance, as when edges join unlike nodes."
    return False, "No signal: the labels match the truth no better than chance. Do not rely on them."


def _compute_reliability_bins(
    confidences: list[np.ndarray], correctness: list[np.ndarray]
) -> list[dict[str, float]]:
    """Bin by quantile rather than by equal width, since scores often concentrate in a narrow range."""
    if not (n := sum(map(len, confidences))):
        return []
    n_bins = min(_MAX_BINS, 1 + n // _MIN_SAMPLE_SIZE)
    bin_edges = np.quantile(np.concatenate(confidences), np.arange(1, n_bins) / n_bins, overwrite_input=True)
    totals = np.zeros((3, n_bins))
    for confidence, is_correct in zip(confidences, correctness, strict=True):
        group = np.searchsorted(bin_edges, confidence)
        totals += [np.bincount(group, weights, n_bins) for weights in (None, confidence, is_correct)]
    return [
        {"count": int(count), "confidence": total / count, "accuracy": match_count / count}
        for count, total, match_count in totals.T.tolist()
        if count
    ]
