"""Each class's nodes by descending score, for rankings and for the option ``top``."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from measureprop.core.graph import Graph


class ScoredNodes(NamedTuple):
    """Parallel arrays. `input_rows` break ties, so that the order is independent of the node order."""

    nodes: np.ndarray
    scores: np.ndarray
    input_rows: np.ndarray


def sort_nodes(
    graph: Graph, iter_candidates: Callable[[int], Iterable[tuple[np.ndarray, np.ndarray]]], count: int | None
) -> list[ScoredNodes]:
    """Return the `count` best candidates of each class, or all of them, in descending order.

    ``iter_candidates(shard_index)`` yields each class's candidate rows in that shard, and their scores. With
    a `count`, memory is proportional to it and to one shard.
    """
    chunks_by_class: dict[int, list[ScoredNodes]] = {}
    for shard_index in range(graph.n_shards):
        input_rows = graph.read_input_rows(shard_index)
        for y, (rows, scores) in enumerate(iter_candidates(shard_index)):
            chunks = chunks_by_class.setdefault(y, [])
            if count is not None and count < len(rows):
                is_contender = scores >= np.partition(scores, -count)[-count]
                rows, scores = rows[is_contender], scores[is_contender]
            chunks.append(
                ScoredNodes((rows + graph.bounds[shard_index]).astype(np.int32), scores, input_rows[rows])
            )
            if count is not None:
                chunks[:] = [_merge_chunks(chunks, count)]
    return [_merge_chunks(chunks_by_class.pop(y), count) for y in list(chunks_by_class)]


def _merge_chunks(chunks: list[ScoredNodes], count: int | None) -> ScoredNodes:
    merged = ScoredNodes(*map(np.concatenate, zip(*chunks, strict=True)))
    order = np.lexsort((merged.input_rows, -merged.scores))[:count]
    return ScoredNodes(*(array[order] for array in merged))
