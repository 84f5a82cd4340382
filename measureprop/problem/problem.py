"""A job whose inputs have been read and validated."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import Seeds
from measureprop.decision.output import OutputOptions
from measureprop.decision.rule import Rule
from measureprop.methods.base import Method, ScoreFormat
from measureprop.problem.features.source import FeatureSource


@dataclass(frozen=True)
class Problem:
    """All that is needed to run a job, in this process or on a cluster."""

    graph: Graph
    seeds: Seeds
    classes: np.ndarray  # The user's label for each class of `seeds`.
    seed_report: dict[str, Any]
    method: Method
    rule: Rule
    max_iter: int
    inputs: tuple[str, ...] = ()  # The paths of the input files, which no output may overwrite.
    output: OutputOptions = field(default_factory=OutputOptions)
    output_path: str | None = None  # The job's output file, which a run directory records.
    previous_decisions: NodeValues | None = None  # What an update is compared with; see `results.changes`.
    features: NodeValues | None = None  # Transformed rows, which are 0 for a node without features.
    feature_source: FeatureSource | None = None

    @property
    def is_ranking(self) -> bool:
        return self.method.score_format is ScoreFormat.RANKING

    @property
    def real_valued(self) -> bool:
        """Whether the targets are numbers. `classes` then holds their minimum and maximum."""
        return self.method.real_valued

    def interpolate_targets(self, fraction: np.ndarray) -> np.ndarray:
        """Return the values at `fraction` of the range from the minimum target (0) to the maximum (1)."""
        return self.classes[0] * (1 - fraction) + self.classes[1] * fraction
