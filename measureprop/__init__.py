"""Label a whole graph from a few labelled nodes.

Public names load on first use, because scikit-learn and dask take longer to import than a small
graph takes to label.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from measureprop.core.version import __version__ as __version__

if TYPE_CHECKING:
    from measureprop.api.build import build as build
    from measureprop.api.open_graph import open_graph as open_graph
    from measureprop.api.ordering import order as order
    from measureprop.api.predict import Prediction as Prediction
    from measureprop.api.predict import predict as predict
    from measureprop.api.predict import predict_to_file as predict_to_file
    from measureprop.api.propagate import propagate as propagate
    from measureprop.api.rank import rank as rank
    from measureprop.api.resume import open_result as open_result
    from measureprop.api.resume import resume as resume
    from measureprop.api.submit import submit as submit
    from measureprop.api.tune import tune as tune
    from measureprop.core.errors import ConvergenceWarning as ConvergenceWarning
    from measureprop.core.errors import InputError as InputError
    from measureprop.core.errors import MeasurepropError as MeasurepropError
    from measureprop.core.errors import RunError as RunError
    from measureprop.core.errors import StoreError as StoreError
    from measureprop.core.graph import Graph as Graph
    from measureprop.core.progress import show_progress as show_progress
    from measureprop.estimators.compatible import LabelPropagation as LabelPropagation
    from measureprop.estimators.compatible import LabelSpreading as LabelSpreading
    from measureprop.estimators.methods import HarmonicFunction as HarmonicFunction
    from measureprop.estimators.methods import MeasurePropagation as MeasurePropagation
    from measureprop.estimators.methods import ModifiedAdsorption as ModifiedAdsorption
    from measureprop.estimators.methods import PoissonLearning as PoissonLearning
    from measureprop.estimators.methods import SquaredLossPropagation as SquaredLossPropagation
    from measureprop.evaluation.contradicted import contradicted_seeds as contradicted_seeds
    from measureprop.evaluation.evaluate import evaluate as evaluate
    from measureprop.evaluation.evaluation import Evaluation as Evaluation
    from measureprop.evaluation.explain import Explanation as Explanation
    from measureprop.evaluation.explain import explain as explain
    from measureprop.evaluation.report import report as report
    from measureprop.evaluation.suggest import suggest as suggest
    from measureprop.io.options import EdgeOptions as EdgeOptions
    from measureprop.io.options import SeedOptions as SeedOptions
    from measureprop.learners.local_linear.regressor import LocalLinearRegressor as LocalLinearRegressor
    from measureprop.learners.mincut import RandomizedMincut as RandomizedMincut
    from measureprop.learners.similarity import SimilarityFeatures as SimilarityFeatures
    from measureprop.learners.similarity import similarity_margins as similarity_margins
    from measureprop.learners.synthetic import make_blobs_and_lines as make_blobs_and_lines
    from measureprop.learners.synthetic import make_circle as make_circle
    from measureprop.learners.synthetic import make_gong as make_gong
    from measureprop.learners.winnow import Winnow as Winnow
    from measureprop.model_selection.search import Tuning as Tuning
    from measureprop.neighbors.graphs import neighbor_graph as neighbor_graph
    from measureprop.neighbors.vectors import Vectors as Vectors
    from measureprop.reporting.similarity import plot_margins as plot_margins
    from measureprop.results.ranking import Ranking as Ranking
    from measureprop.results.result import Result as Result
    from measureprop.runs.job import Job as Job

_MODULE_NAMES = {
    "ConvergenceWarning": "core.errors",
    "EdgeOptions": "io.options",
    "Evaluation": "evaluation.evaluation",
    "Explanation": "evaluation.explain",
    "Graph": "core.graph",
    "HarmonicFunction": "estimators.methods",
    "InputError": "core.errors",
    "Job": "runs.job",
    "LabelPropagation": "estimators.compatible",
    "LabelSpreading": "estimators.compatible",
    "LocalLinearRegressor": "learners.local_linear.regressor",
    "MeasurePropagation": "estimators.methods",
    "MeasurepropError": "core.errors",
    "ModifiedAdsorption": "estimators.methods",
    "PoissonLearning": "estimators.methods",
    "Prediction": "api.predict",
    "RandomizedMincut": "learners.mincut",
    "Ranking": "results.ranking",
    "Result": "results.result",
    "RunError": "core.errors",
    "SeedOptions": "io.options",
    "SimilarityFeatures": "learners.similarity",
    "SquaredLossPropagation": "estimators.methods",
    "StoreError": "core.errors",
    "Tuning": "model_selection.search",
    "Vectors": "neighbors.vectors",
    "Winnow": "learners.winnow",
    "build": "api.build",
    "contradicted_seeds": "evaluation.contradicted",
    "evaluate": "evaluation.evaluate",
    "explain": "evaluation.explain",
    "make_blobs_and_lines": "learners.synthetic",
    "make_circle": "learners.synthetic",
    "make_gong": "learners.synthetic",
    "neighbor_graph": "neighbors.graphs",
    "open_graph": "api.open_graph",
    "open_result": "api.resume",
    "order": "api.ordering",
    "plot_margins": "reporting.similarity",
    "predict": "api.predict",
    "predict_to_file": "api.predict",
    "propagate": "api.propagate",
    "rank": "api.rank",
    "report": "evaluation.report",
    "resume": "api.resume",
    "show_progress": "core.progress",
    "similarity_margins": "learners.similarity",
    "submit": "api.submit",
    "suggest": "evaluation.suggest",
    "tune": "api.tune",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.
    __all__ = sorted(_MODULE_NAMES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_NAMES:
            raise AttributeError(f"module 'measureprop' has no attribute {name!r}")
        return getattr(import_module(f"measureprop.{_MODULE_NAMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
