"""Match the predicted class fractions to the user's ``priors``, by an offset per class on the log scores."""

from dataclasses import replace
from functools import partial

import numpy as np

from measureprop.decision.affine import AffineDecision
from measureprop.decision.base import INFERRED
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.jit.decorators import kernel

_SAMPLE_VALUES = 2**21  # The approximate number of scores that the offsets are fitted on.


def match_class_priors(engine: Engine, decision: AffineDecision, priors: np.ndarray) -> AffineDecision:
    """Return `decision` with factors under which class ``y`` gets ``priors[y]`` of the inferred nodes."""
    rows = engine.graph.get_type_rows(engine.output_node_type)
    stride = -(-len(rows) * engine.seeds.n_classes // _SAMPLE_VALUES)
    scores = np.concatenate(engine.map_shards(partial(_sample_scores, decision, rows[::stride])))
    with np.errstate(divide="ignore"):
        offsets = _fit_offsets(np.log(scores, dtype=np.float64), priors * len(scores))
    factor = decision.factor * np.exp(offsets - offsets.max())[decision.label]
    return replace(decision, rule="priors", factor=factor)


def _sample_scores(decision: AffineDecision, sample: range, shard: ShardView) -> np.ndarray:
    """Return the scores of the inferred nodes among the input rows `sample`."""
    rows = shard.graph.read_input_rows(shard.shard_index)
    is_sampled = (rows >= sample.start) & (rows < sample.stop) & ((rows - sample.start) % sample.step == 0)
    return decision.compute_scores(shard)[
        is_sampled & (decision.compute_columns(shard)["status"] == INFERRED)
    ]


@kernel
def _count_predictions(log_scores: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(log_scores)):
        best, best_class = -np.inf, 0
        for y in range(len(offsets)):
            value = log_scores[i, y] + offsets[y]
            best_class = y if value > best else best_class
            best = max(best, value)
        counts[best_class] += 1


def _fit_offsets(log_scores: np.ndarray, target_counts: np.ndarray) -> np.ndarray:
    """Return offsets under which class ``y`` is the argmax of about ``target_counts[y]`` rows.

    Each class has a step size that grows while the sign of its residual is constant and halves when
    the sign changes (Rprop), so the scale of the scores does not matter.
    """
    m = len(target_counts)
    offsets, step_sizes, previous_direction = np.zeros(m), np.full(m, 0.01), np.zeros(m)
    best_offsets, min_error = offsets, np.inf
    for _ in range(200):
        counts = np.zeros(m)
        _count_predictions(log_scores, offsets, counts)
        residual = target_counts - counts
        if (error := np.abs(residual).sum()) < min_error:
            best_offsets, min_error = offsets, error
        direction = np.sign(residual) * (np.abs(residual) > max(0.5, 2e-4 * len(log_scores) / m))
        if not direction.any():
            break
        agreement = direction * previous_direction
        step_sizes = np.minimum(step_sizes * np.choose((agreement + 1).astype(int), (0.5, 1.0, 1.3)), 1.0)
        offsets, previous_direction = offsets + step_sizes * direction, np.where(agreement < 0, 0, direction)
    return best_offsets
