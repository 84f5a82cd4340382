"""The report of an appended graph."""

from typing import Any

from measureprop.io.storage.graph_store import StoredGraph
from measureprop.partition.append.patch import PatchCounts
from measureprop.partition.edge_policy import EdgeCounts, count_merged_edges
from measureprop.partition.options import BuildOptions


def make_append_report(
    store: StoredGraph,
    options: BuildOptions,
    counts: EdgeCounts,
    changes: PatchCounts,
    n_listed_removals: int,
) -> dict[str, Any]:
    """Return the policy and the counts of all inputs so far, and this append's under ``appended``."""
    n_added = count_merged_edges(changes.n_added, changes.n_added_loops, options)
    n_removed = count_merged_edges(changes.n_removed, changes.n_removed_loops, options)
    report = counts.make_report(n_added, options)
    appended = {name: count for name, count in report.items() if isinstance(count, int)}
    totals = {name: store.report.get(name, 0) + count for name, count in appended.items()}
    appended |= {"edges_added": n_added, "edges_removed": n_removed}
    appended["removals_ignored"] = n_listed_removals - n_removed
    return report | totals | {"appended_to": store.digest, "appended": appended}
