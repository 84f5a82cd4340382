"""The decision for real-valued targets.

A target is encoded as a soft seed over two classes, the minimum and the maximum target. A method that
takes weighted means of its seeds therefore interpolates the values.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from measureprop.decision.affine import overwrite_seed_scores
from measureprop.decision.base import INFERRED, SEED, UNREACHABLE, Columns, list_all_classes
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.reachability import find_node_groups


@dataclass(frozen=True)
class RealValueDecision:
    """A `Decision` that gives a value to every node of the seeded `components`."""

    rule: ClassVar[str] = "value"
    resolution: ClassVar[float] = 0.0

    components: np.ndarray

    def compute_columns(self, shard: ShardView) -> Columns:
        """``score`` is the value scaled to [0, 1], or NaN if unreachable. There is no ``margin``."""
        is_reachable = find_node_groups(shard, self.components) >= 0
        status = np.where(is_reachable, INFERRED, UNREACHABLE).astype(np.int8)
        status[shard.seeds.node - shard.start] = SEED
        score = np.where(is_reachable, self.compute_scores(shard)[:, 1], np.nan)
        return {"label": is_reachable.astype(np.int32) - 1, "score": score, "status": status}

    def compute_scores(self, shard: ShardView) -> np.ndarray:
        return overwrite_seed_scores(shard, shard.fields[DISTRIBUTIONS_FIELD].astype(np.float64))

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        return list_all_classes(self.compute_scores(shard))
