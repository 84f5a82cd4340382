"""The description of a problem's node features."""

from dataclasses import dataclass
from typing import Any

from measureprop.problem.features.transform import FeatureTransform


@dataclass(frozen=True)
class FeatureSource:
    """The features' `transform`, their `report` for the summary, and whether they are the graph's vectors."""

    transform: FeatureTransform
    report: dict[str, Any]
    is_graph_vectors: bool = False
