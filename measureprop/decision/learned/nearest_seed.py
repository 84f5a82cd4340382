"""Label the nodes beyond the solve's reach by the nearest seed, in hops.

The search is breadth-first within each shard. A shard passes the distances of its ghosts on as messages,
until no distance changes.
"""

from functools import partial
from typing import Any

import numpy as np

from measureprop.decision.base import POSTERIOR
from measureprop.decision.fixed_rules import read_directions
from measureprop.decision.folds import find_top_entries
from measureprop.decision.learned.standardization import UNRESOLVED
from measureprop.decision.learned.walks import replace_fields
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.methods.reachability import get_seed_components

_TIE = -1  # The label of a node whose nearest seeds differ in class.
_NEAREST = "nearest"  # Two int32 columns: the distance plus 1, or 0 if unvisited; and the label.


def label_unresolved_nodes(engine: Engine) -> None:
    """In `POSTERIOR`, make an unresolved node's nearest class twice as probable as each other class."""
    fields = {name: engine.fields[name] for name in (POSTERIOR, UNRESOLVED)}
    replace_fields(engine, fields | {_NEAREST: Field(2)}, keep=tuple(fields))
    components = np.concatenate(engine.map_shards(_find_unresolved_components))
    entries = find_top_entries(engine.seeds)
    entries = entries[np.isin(get_seed_components(engine)[entries], components)]
    messages = np.array([engine.seeds.node[entries], np.ones_like(entries), engine.seeds.label[entries]])
    while messages.size:
        messages = np.hstack(engine.map_shards(partial(_search_shard, messages)))
        messages = messages[:, np.argsort(messages[0])]
    engine.map_row_ranges(_write_nearest_labels)


def _find_unresolved_components(shard: ShardView) -> np.ndarray:
    return np.unique(shard.read_components()[shard.fields[UNRESOLVED][:, 0] > 0])


def _get_nearest(shard: ShardView) -> np.ndarray:
    return shard.fields[_NEAREST].view(np.int32)[:, :2]


def _search_shard(messages: np.ndarray, shard: ShardView) -> np.ndarray:
    """Apply `messages`, whose rows are sorted nodes, distances and labels. Return those for the ghosts."""
    messages = messages[:, slice(*np.searchsorted(messages[0], (shard.start, shard.stop)))]
    if not messages.size:
        return messages
    directions, n_rows = read_directions(shard), shard.stop - shard.start
    ghosts = np.concatenate([edges.ghosts for edges in directions])
    nearest = np.vstack([_get_nearest(shard), np.zeros((len(ghosts), 2), np.int32)])
    sources = np.ascontiguousarray(messages.T[np.argsort(messages[1])] - (shard.start, 0, 0))
    patterns = tuple(
        (as_read_only(edges.indptr, np.int64), as_read_only(edges.indices)) for edges in directions
    )
    _search_rows((patterns * 2)[:2], len(directions), len(directions[0].ghosts), sources, nearest)
    _get_nearest(shard)[:] = nearest[:n_rows]
    return np.vstack([ghosts, nearest[n_rows:].T])[:, nearest[n_rows:, 0] > 0]


@kernel
def _update_nearest(nearest: np.ndarray, row: Any, distance: Any, label: Any) -> bool:
    """Record a path to a seed, and return whether that changed the row."""
    if nearest[row, 0] == 0 or distance < nearest[row, 0]:
        nearest[row, 0], nearest[row, 1] = distance, label
        return True
    if distance == nearest[row, 0] and nearest[row, 1] != label and nearest[row, 1] != _TIE:
        nearest[row, 1] = _TIE
        return True
    return False


@kernel
def _search_rows(
    patterns: tuple[tuple[np.ndarray, np.ndarray], ...],
    direction_count: int,
    ghost_count: int,
    sources: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Search level by level from `sources`, which ascend in distance.

    In `nearest`, the second direction's ghosts follow the `ghost_count` ghosts of the first.
    """
    n_rows = len(patterns[0][0]) - 1
    queue, is_queued = np.empty(n_rows, np.int64), np.zeros(n_rows, np.bool_)
    head = tail = next_source = 0
    while head < tail or next_source < len(sources):
        distance = np.int64(nearest[queue[head], 0]) if head < tail else sources[next_source, 1]
        while next_source < len(sources) and sources[next_source, 1] == distance:
            row, label = sources[next_source, 0], sources[next_source, 2]
            next_source += 1
            if _update_nearest(nearest, row, distance, label) and not is_queued[row]:
                queue[tail], is_queued[row] = row, True
                tail += 1
        level, head = queue[head:tail], tail
        for row in level:
            for direction in range(direction_count):
                indptr, indices = patterns[direction]
                for edge in range(indptr[row], indptr[row + 1]):
                    column = np.int64(indices[edge])
                    column += direction * ghost_count * (column >= n_rows)
                    is_changed = _update_nearest(nearest, column, distance + 1, np.int64(nearest[row, 1]))
                    if is_changed and column < n_rows and not is_queued[column]:
                        queue[tail], is_queued[column] = column, True
                        tail += 1


def _write_nearest_labels(rows: ShardView) -> None:
    posterior, unresolved = rows.fields[POSTERIOR], np.flatnonzero(rows.fields[UNRESOLVED])
    is_nearest = _get_nearest(rows)[unresolved, 1:] == np.arange(posterior.shape[1])
    posterior[unresolved] = (1 + is_nearest) / (posterior.shape[1] + is_nearest.any(axis=1, keepdims=True))
