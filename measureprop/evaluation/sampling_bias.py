"""Correct or withhold cross-validated metrics where the seeds are not a random sample of the nodes."""

import math
from dataclasses import replace

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.decision.base import INFERRED, UNDECIDED
from measureprop.decision.learned.label_shift import HARDER_SEEDS
from measureprop.evaluation.evaluation import Evaluation
from measureprop.evaluation.metrics import compute_wilson_interval, describe_signal
from measureprop.evaluation.nodes import gather_column
from measureprop.results.result import Result

_SAMPLE_NODES = 2**14
# The seeds are harder if their mean rank is below a half by both: in standard errors, and as is.
_MAX_Z_SCORE, _MAX_RANK_GAP = 3.0, 0.08


def rank_margins(result: Result, held_out: Seeds) -> np.ndarray:
    """Return the quantile of each reachable held-out seed's margin among those of the unlabeled nodes."""
    stride, samples = 1 + result.graph.n_nodes // _SAMPLE_NODES, []
    for shard_index, arrays in enumerate(result.shard_arrays):
        is_sampled = np.isin(arrays["status"], (INFERRED, UNDECIDED)) & result.read_output_mask(shard_index)
        samples.append(arrays["margin"][is_sampled][::stride])
    sample, nodes = np.sort(np.concatenate(samples)), held_out.node[held_out.start_offsets]
    margins = gather_column(result, "margin", nodes)[gather_column(result, "status", nodes) <= UNDECIDED]
    return (sample.searchsorted(margins) + sample.searchsorted(margins, "right") + 1) / (2 * len(sample) + 2)


def withhold_if_harder(evaluation: Evaluation, ranks: np.ndarray) -> Evaluation:
    """Remove the overall metrics if the held-out seeds' margins have low `ranks`."""
    if not len(ranks) or 0.5 - ranks.mean() <= max(_MAX_Z_SCORE / math.sqrt(12 * len(ranks)), _MAX_RANK_GAP):
        return evaluation
    verdict = (
        f"No estimate of the accuracy: {HARDER_SEEDS}. The tables describe only the seeds. "
        "Label a random sample of the nodes, and pass it as the truth."
    )
    metrics = dict.fromkeys(("accuracy", "balanced_accuracy", "macro_f1", "accuracy_interval", "signal"))
    return replace(evaluation, **metrics, verdict=verdict)  # type: ignore[arg-type]


def weight_by_priors(evaluation: Evaluation, priors: np.ndarray) -> Evaluation:
    """Return the metrics for nodes whose classes have the fractions `priors`, instead of the seeds'."""
    confusion = evaluation.confusion
    support = confusion.sum(axis=1)
    fractions = priors * (support > 0) / (priors[support > 0].sum() or 1)
    cells = confusion * (fractions / np.maximum(support, 1))[:, None]
    correct, predicted = cells.diagonal(), cells.sum(axis=0)[:-1]
    precision, f1 = correct / predicted.clip(1e-300), 2 * correct / (fractions + predicted).clip(1e-300)
    classes = [
        row
        | {
            "precision": row["precision"] and float(precision[y]),
            "f1": row["f1"] and float(f1[y]),
            "prbep": None,
        }
        for y, row in enumerate(evaluation.classes)
    ]
    accuracy, majority, class_count = float(correct.sum()), float(fractions.max()), np.count_nonzero(support)
    baseline = {
        "label": classes[fractions.argmax()]["label"],
        "accuracy": majority,
        "macro_f1": float(2 * majority / (1 + majority) / class_count),
    }
    effective_count = 1 / max(float(np.sum(fractions**2 / np.maximum(support, 1))), 1e-12)
    return replace(
        evaluation,
        basis=f"{evaluation.basis}, weighted by the priors",
        accuracy=accuracy,
        macro_f1=float(f1.sum() / class_count),
        accuracy_interval=compute_wilson_interval(accuracy, effective_count),
        baseline=evaluation.baseline | baseline,
        verdict=describe_signal(accuracy > majority) if evaluation.signal else evaluation.verdict,
        classes=classes,
        reliability=[],
        calibration_error=None,
        calibration_noise=None,
    )
