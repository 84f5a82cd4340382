"""`Result`, the return value of `propagate`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from measureprop.cluster.memory import get_default_budget
from measureprop.core.errors import ConvergenceWarning, InputError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_option
from measureprop.core.packed import unpack_rows
from measureprop.core.progress import collect_phase_times
from measureprop.core.signatures import expand_keywords
from measureprop.core.threads import use_threads
from measureprop.core.validation import check_count
from measureprop.decision.base import REFINED, STATUSES, Decision
from measureprop.decision.output import MAX_LABELS, OutputOptions
from measureprop.decision.top_k import TopKDecision
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.problem.builder import select_output_type
from measureprop.problem.keywords import TableKeywords, UpdateKeywords
from measureprop.problem.output import override_table_options
from measureprop.problem.problem import Problem
from measureprop.results.summary import count_nodes, summarize_counts
from measureprop.results.tabular import TabularOutput
from measureprop.results.top_labels import compute_output_labels, compute_top_labels, fit_threshold

_MAX_UNCHECKED_BYTES = 2**28


class Result(TabularOutput):
    """The label of every node, with the solver's statistics.

    The arrays have one row per node, in input order: a matrix's rows keep their indices. Each is assembled
    on first access, so a result larger than memory can still be written, or read by `iter_batches`.
    With ``output_node_type``, the arrays and tables hold only the nodes of that type.

    Attributes
    ----------
    classes : (m,) array
        The labels, in the order of the columns of `distributions` and `scores`.
    converged : bool
        Whether the method's stopping criterion was met.
    n_iter, objective, bound
        The iteration count, and the last iteration's objective and stopping measure.
        For measure propagation the optimum is at least ``objective - bound``. Without a
        certificate, ``summary["certified"]`` is false and `bound` equals `objective`.
    history : list of dict
        The ``iteration``, ``objective``, ``bound`` and ``seconds`` of each iteration.
    summary : dict
        Counts of input rows read, merged and dropped, the class fractions, and each phase's duration.
    shard_arrays : sequence of mappings
        Each shard's ``distributions``, any ``refined`` scores, and the decision's columns, in node order.
    """

    def __init__(
        self,
        problem: Problem,
        decision: Decision,
        shard_arrays: Sequence[Mapping[str, np.ndarray]],
        summary: dict[str, Any],
        history: list[dict[str, float]],
        execute: Callable[..., "Result"],
    ) -> None:
        self._execute = execute  # `runs.execute_problem`, injected because `runs` imports this module.
        self.problem, self.decision, self.shard_arrays = problem, decision, shard_arrays
        self.graph, self.classes = problem.graph, problem.classes
        self.summary, self.history = summary, history
        self.budget_bytes: int | None = (
            None  # The run's explicit budget, which also bounds writing the table.
        )
        self.converged: bool = summary["converged"]
        self.n_iter: int = summary["iterations"]
        self.objective: float = summary["objective"]
        self.bound: float = summary["bound"]

    @cached_property
    def ids(self) -> np.ndarray:
        """(n,) each node's id."""
        ids = self._assemble_in_input_order(lambda k: self.graph.read_ids(k).to_numpy(zero_copy_only=False))
        return self.graph.restore_id_objects(ids)

    @cached_property
    def node_types(self) -> np.ndarray | None:
        """(n,) each node's type, or None if the graph is untyped."""
        names = np.array(list(self.graph.node_types), object)
        return names[self._assemble_in_input_order(self.graph.read_type_codes)] if len(names) else None

    @cached_property
    def labels(self) -> np.ndarray:
        """(n,) each node's label. If any node has none, the dtype is object and that entry is None."""
        if self.problem.real_valued:
            return self.values
        return decode_labels(self.get_column("label"), self.classes)

    @cached_property
    def values(self) -> np.ndarray:
        """(n,) each node's value under ``real_valued``, or NaN if the node is unreachable."""
        if not self.problem.real_valued:
            raise AttributeError("values requires real_valued=True. Use labels.")
        return self.problem.interpolate_targets(self.get_column("score"))

    @cached_property
    def label_sets(self) -> list[list[Any]]:
        """Each node's labels by descending score, as selected by ``multi_label`` or ``top_k``."""
        if self.problem.output.multi_label or self.problem.output.top_k:
            class_indices = self._assemble_in_input_order(lambda k: compute_output_labels(self, k)[0])
        else:
            class_indices = self.get_column("label")[:, None]
        classes = self.classes.tolist()
        return [[classes[y] for y in row if y >= 0] for row in class_indices.tolist()]

    @cached_property
    def label_threshold(self) -> float:
        """Under ``multi_label``, the minimum ratio of a label's score to the node's top score."""
        return self.problem.output.label_threshold or fit_threshold(self)

    def top(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """(n, k) each node's top `k` labels and their scores, padded with None and 0."""
        check_count("k", k, 1, MAX_LABELS)
        ranked = [compute_top_labels(self, shard, k) for shard in range(self.graph.n_shards)]
        class_indices = self._assemble_in_input_order(lambda shard: ranked[shard][0])
        scores = self._assemble_in_input_order(lambda shard: ranked[shard][1])
        return _append_none(self.classes)[class_indices], scores

    @expand_keywords
    def update(
        self,
        more_seeds: Any = None,
        *,
        graph: Any = None,
        client: Any = None,
        memory: int | str | None = None,
        run_dir: Any = None,
        threads: int | None = None,
        **options: Unpack[UpdateKeywords],
    ) -> "Result":
        """Return a new result with more seeds, a newer graph or both, warm-started with this run's options.

        Parameters
        ----------
        more_seeds : optional
            In any form that `propagate` accepts. It may add classes, and it replaces the labels of existing
            seeds at the same nodes.
        graph : optional
            The whole new graph, such as a store that `build` appended edges to. Nodes are matched by id.
        client, memory, run_dir, threads
            As for `propagate`.
        **options
            ``seed_options``, ``edge_options``, ``ids`` and ``edge_weight``, to read the inputs; and new
            values of ``output_path`` and of the options of `TabularOutput`.

        Examples
        --------
        >>> from measureprop import propagate
        >>> first = propagate([("a", "b"), ("b", "c"), ("c", "d"), ("d", "e")], {"a": "cat", "b": "dog"})
        >>> first.update({"e": "cat"}).changes["id"].to_pylist()
        ['d', 'e']
        """
        from measureprop.results.update import build_updated_problem

        with use_threads(threads), collect_phase_times():
            problem = build_updated_problem(self, more_seeds, graph, memory, client, **options)
            result = self._execute(problem, memory=memory, client=client, run_dir=run_dir)
        if not result.converged:
            warnings.warn(f"The update did not converge: {result}", ConvergenceWarning, stacklevel=2)
        return result

    @cached_property
    def changes(self) -> Any:
        """After `update`, a `pyarrow.Table` of the nodes whose label changed, with ``previous_label``."""
        from measureprop.results.changes import select_changed_rows

        return select_changed_rows(self)

    @cached_property
    def status(self) -> np.ndarray:
        """(n,) "seed", "inferred", "undecided" (a tie, or no signal) or "unreachable" (no path to a seed)."""
        return np.array(STATUSES, object)[self.get_column("status")]

    @cached_property
    def distributions(self) -> np.ndarray:
        """(n, m) the solver's ``p``, before the decision rule."""
        if not isinstance(self.decision, TopKDecision):
            return self.get_column("distributions")
        m = len(self.classes)
        return self.assemble_dense(lambda k: unpack_rows(self.shard_arrays[k]["distributions"], m))

    @cached_property
    def scores(self) -> np.ndarray:
        """(n, m) the distributions after the decision rule. Rows sum to 1."""
        return self.assemble_dense(lambda k: self.decision.compute_scores(self.get_shard_view(k)))

    def select_node_type(self, node_type: str) -> "Result":
        """Return a view of the nodes of `node_type`, with the same labels and without another solve."""
        problem = replace(self.problem, output=select_output_type(self.problem.output, self.graph, node_type))
        view = Result(problem, self.decision, self.shard_arrays, self.summary, self.history, self._execute)
        view.budget_bytes = self.budget_bytes
        counts = sum(
            count_nodes(arrays, view.read_output_mask(k), problem.seeds.n_classes)
            for k, arrays in enumerate(self.shard_arrays)
        )
        view.summary = self.summary | summarize_counts(problem, counts)
        return view

    def read_output_mask(self, shard_index: int) -> np.ndarray:
        """Return a mask of a shard's nodes that are part of the output."""
        return self.graph.read_type_mask(shard_index, self.problem.output.output_node_type)

    def get_column(self, name: str) -> np.ndarray:
        """Return the array `name` of `shard_arrays` for the output nodes, in input order."""
        return self._assemble_in_input_order(lambda k: self.shard_arrays[k][name])

    def get_shard_view(self, shard_index: int) -> ShardView:
        """Return a shard as the decision's input, in which any refined scores replace the distributions."""
        start, stop = self.graph.bounds[shard_index : shard_index + 2].tolist()
        arrays = self.shard_arrays[shard_index]
        fields = {DISTRIBUTIONS_FIELD: arrays[REFINED if REFINED in arrays else "distributions"]}
        seeds = self.problem.seeds.select_range(start, stop)
        return ShardView(self.graph, shard_index, start, stop, seeds, fields)

    @expand_keywords
    def to_dask(self, **options: Unpack[TableKeywords]) -> Any:
        """Return the output table as a dask data frame. A large one reads each shard when it is computed."""
        from measureprop.results.table import build_lazy_frame, is_streamed

        output = override_table_options(self.problem, options)
        return (
            build_lazy_frame(self, output) if is_streamed(self.graph, output) else super().to_dask(**options)
        )

    def _iter_batches(self, output: OutputOptions) -> Iterator[Any]:
        from measureprop.results.table import iter_result_batches

        return iter_result_batches(self, output)

    def plot(self, kind: str = "convergence", ax: Any = None, evaluation: Any = None) -> Any:
        """Draw a chart of the report on the matplotlib axes `ax`, or on new ones, and return the axes.

        `kind` is "convergence", "shares", "confidence", "phases" or "workers"; or, with an `evaluation`
        from `evaluate`, "reliability" or "confusion".
        """
        from measureprop.reporting.plots import RunData, plot_chart

        scores = evaluation and vars(evaluation)
        run = RunData(self.summary, self.history, self.shard_arrays, scores, self.read_output_mask)
        return plot_chart(kind, run, ax)

    def _repr_html_(self) -> str:
        from measureprop.reporting.page import RunData, render_notebook_view

        return render_notebook_view(RunData(self.summary, self.history, self.shard_arrays))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.summary["status"].items() if count)
        outcome = "converged" if self.converged else "not converged"
        return f"<Result of {self.summary['method']}: {counts}; {len(self.classes)} classes; {outcome}>"

    def assemble_dense(self, get_shard_array: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return an (n, m) array in input order. Raises InputError if it would not fit in memory."""
        size_bytes = (
            4 * len(self.graph.get_type_rows(self.problem.output.output_node_type)) * len(self.classes)
        )
        if size_bytes > _MAX_UNCHECKED_BYTES and 2 * size_bytes > get_default_budget():
            raise InputError(
                f"A dense (n, m) array needs {format_bytes(size_bytes)}, which does not fit in memory. Use "
                f"top(k), or write the result with {name_option('top_k')}."
            )
        return self._assemble_in_input_order(get_shard_array)

    def _assemble_in_input_order(self, get_shard_array: Callable[[int], np.ndarray]) -> np.ndarray:
        output, output_rows = None, self.graph.get_type_rows(self.problem.output.output_node_type)
        for k in range(self.graph.n_shards):
            shard_array, rows = get_shard_array(k), self.graph.read_input_rows(k)
            if len(output_rows) < self.graph.n_nodes:
                mask = self.read_output_mask(k)
                shard_array, rows = shard_array[mask], rows[mask] - output_rows.start
            if output is None:
                output = np.empty((len(output_rows), *shard_array.shape[1:]), shard_array.dtype)
            _view_rows_as_items(output)[rows] = _view_rows_as_items(shard_array)
        assert output is not None
        return output


def decode_labels(class_indices: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return ``classes[class_indices]``. If any index is -1, the dtype is object and that entry is None."""
    return (classes if class_indices.min() >= 0 else _append_none(classes))[class_indices]


def _append_none(classes: np.ndarray) -> np.ndarray:
    return np.concatenate([classes.astype(object), np.array([None])])


def _view_rows_as_items(array: np.ndarray) -> np.ndarray:
    """Return a view with one item per row, which NumPy scatters several times faster than rows."""
    return array if array.ndim == 1 else array.view(f"V{array.itemsize * array.shape[1]}")[:, 0]
