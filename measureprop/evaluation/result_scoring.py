"""Evaluation of a `Result`, which is read one shard at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import InputError
from measureprop.core.gather import group_by_shard
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.progress import track_phase
from measureprop.core.seeds import Seeds
from measureprop.decision.base import PROBABILITY, STATUSES, UNREACHABLE
from measureprop.evaluation import held_out
from measureprop.evaluation.evaluation import Evaluation
from measureprop.evaluation.metrics import MetricsAccumulator
from measureprop.evaluation.nodes import iter_scores
from measureprop.evaluation.sampling_bias import rank_margins, weight_by_priors, withhold_if_harder
from measureprop.evaluation.source import Source
from measureprop.evaluation.truth import GroundTruth
from measureprop.io.columns.placeholders import is_placeholder
from measureprop.io.options import SeedOptions
from measureprop.io.readers.arrays import convert_tensor
from measureprop.problem.label_arrays import find_entries, key_entries_by_row, open_label_array
from measureprop.problem.seeds import find_class_indices
from measureprop.results.result import Result


def score_result(result: Result, source: Any, options: SeedOptions | None) -> Evaluation:
    """Score a result against the true labels in `source`."""
    graph, calibrated = result.graph, PROBABILITY in result.shard_arrays[0]
    if (options is None or options.unlabelled is None) and any(map(is_placeholder, result.classes.tolist())):
        options = replace(options or SeedOptions(), unlabelled="")  # The run has established it as a class.
    with track_phase("evaluate"), GroundTruth() as truth:
        truth.read_labels(
            _key_truth_by_id(result, source), options, graph.contains_ids, list(graph.node_types)
        )
        truth.match_nodes(_iter_node_tables(result), "the graph", graph.n_nodes)
        truth.match_classes(result.classes)
        accumulator = MetricsAccumulator(truth.classes, truth.member_counts)
        for labels, _ in truth.iter_chunks():
            _accumulate_result(result, labels, accumulator)
        return accumulator.build_evaluation("the given truth", truth.left_out, calibrated, ranked=True)


def cross_validate(source: Source, folds: int | None, holdout: float | None, random_state: int) -> Evaluation:
    """Pool the predictions on held-out seeds, with one result in memory at a time."""
    if isinstance(source.problem.method.p0, NodeValues):
        raise InputError(
            f"The seeds cannot measure the accuracy of a run with {name_option('p0')} per node, because it "
            "may have been fitted on them. Pass true labels that it has not seen, or replace it by "
            f"{name_option('node_features')}."
        )
    test_sets = held_out.select_held_out_sets(source, folds, holdout, random_state)
    basis = f"{len(test_sets)}-fold cross-validation of the seeds" if test_sets[1:] else "held-out seeds"
    can_calibrate = (held_out.can_calibrate_without(source, test_set) for test_set in test_sets)
    if source.problem.rule.calibrate and not all(can_calibrate):
        source, basis = source.disable_calibration(), f"{basis}, with too few left to calibrate"
    seeds, classes = source.problem.seeds, source.problem.classes.tolist()
    true_labels = np.concatenate([test_set.label for test_set in test_sets])
    accumulator = MetricsAccumulator(classes, np.bincount(true_labels, minlength=len(classes)))
    ranks, is_calibrated = [], True
    for test_set in test_sets:
        result = held_out.solve_without(source, test_set)
        _accumulate_result(result, test_set, accumulator)
        ranks.append(rank_margins(result, test_set))
        is_calibrated &= PROBABILITY in result.shard_arrays[0]
    singleton_count = len(seeds.start_offsets) - len(held_out.find_holdout_candidates(seeds))
    left_out = {"only seeds of their class": singleton_count}
    evaluation = accumulator.build_evaluation(basis, left_out, is_calibrated, ranked=True)
    if (priors := source.problem.rule.priors) is not None:
        return weight_by_priors(evaluation, priors)
    return withhold_if_harder(evaluation, np.concatenate(ranks))


def _key_truth_by_id(result: Result, source: Any) -> Any:
    """Convert a label array, with a row for each of ``result.ids``, to seeds. Other forms pass through."""
    node_type = result.problem.output.output_node_type
    if (array := open_label_array(source, [len(result.graph.get_type_rows(node_type))])) is None:
        return convert_tensor(source)
    is_minus_one_class = find_class_indices(np.array([-1]), result.classes)[0] >= 0
    return key_entries_by_row(
        result.graph, node_type, array.shape[0], *find_entries(array, is_minus_one_class)
    )


def _iter_node_tables(result: Result) -> Iterator[pa.Table]:
    graph = result.graph
    for k, (start, stop) in enumerate(pairwise(graph.bounds.tolist())):
        is_seed = np.zeros(stop - start, bool)
        is_seed[result.problem.seeds.select_range(start, stop).node - start] = True
        columns = {"id": graph.read_ids(k), "is_seed": from_numpy(is_seed)}
        if graph.node_types:
            columns["type"] = from_numpy(graph.read_type_codes(k))
            columns["is_output"] = from_numpy(result.read_output_mask(k))
        yield pa.table(columns)


def _accumulate_result(result: Result, truth: Seeds, accumulator: MetricsAccumulator) -> None:
    """Add the predictions of `result` for the nodes of `truth` to `accumulator`."""
    for k, _, rows in group_by_shard(result.graph, truth.node[truth.start_offsets]):
        arrays, shard_truth = result.shard_arrays[k], truth.select_range(*result.graph.bounds[k : k + 2])
        status = arrays["status"][rows]
        confidence = arrays["probability" if "probability" in arrays else "score"]
        accumulator.add_predictions(shard_truth, arrays["label"][rows], status, STATUSES, confidence[rows])
        for nodes, classes, scores in iter_scores(result, k, rows[status != UNREACHABLE]):
            chunk_truth = shard_truth.select_range(nodes[0], nodes[-1] + 1)
            row = np.searchsorted(nodes, chunk_truth.node)
            is_scored = nodes[row] == chunk_truth.node
            entry, column = np.nonzero((classes[row] == chunk_truth.label[:, None]) & is_scored[:, None])
            is_member = np.zeros(scores.shape, bool)
            is_member[row[entry], column] = True
            for y, *ranked in _group_by_class(classes, scores, is_member):
                accumulator.add_scores(y, *ranked)


def _group_by_class(
    classes: np.ndarray, scores: np.ndarray, is_member: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each distinct value of `classes`, with its entries of `scores` and `is_member`."""
    if classes.strides[0] == 0:  # Every row lists the same classes.
        yield from zip(classes[0].tolist(), scores.T.copy(), is_member.T.copy(), strict=True)
        return
    order = np.argsort(classes, axis=None)
    classes, scores, is_member = (array.ravel()[order] for array in (classes, scores, is_member))
    for start, stop in pairwise([*np.flatnonzero(np.diff(classes, prepend=-1)).tolist(), len(classes)]):
        yield int(classes[start]), scores[start:stop], is_member[start:stop]
