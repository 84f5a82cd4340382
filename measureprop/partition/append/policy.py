"""The options of an append, which the stored graph's edge policy constrains."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.options import EdgeOptions
from measureprop.io.storage.append_arrays import MULTIPLICITIES
from measureprop.io.storage.graph_store import StoredGraph
from measureprop.ordering.blocks import REQUESTED_REASON
from measureprop.partition.options import BuildOptions


def resolve_options(store: StoredGraph, requested: Mapping[str, Any]) -> BuildOptions:
    """Return the store's `BuildOptions`, completed by `requested`, the fields that the user specified."""
    if "vectors" in store.report:
        raise InputError(
            f"{store.path} was built from vectors, so edges cannot be appended to it. "
            "Build a new store from all the vectors."
        )
    policy = _get_stored_policy(store)
    for name in policy.keys() & requested.keys():
        if requested[name] != policy[name]:
            raise InputError(
                f"{store.path} was built with {name} set to {policy[name]}, so "
                f"{name_option(name, requested[name])} cannot apply. Omit the option, or build a new store "
                "from all the edge files."
            )
    if store.report.get("ordering_reason") == REQUESTED_REASON:
        policy["ordering"] = store.report["ordering"]
    options = BuildOptions(**{**policy, **requested})
    has_multiplicities = MULTIPLICITIES[0] in store.append_array_names
    if options.duplicates == "mean" and store.report.get("duplicates_merged") and not has_multiplicities:
        raise InputError(
            f"{store.path} does not record how often each edge was listed, which "
            f"{name_option('duplicates', 'mean')} needs. Build a new store from all the edge files; edges "
            "can then be appended to that."
        )
    return options


def _get_stored_policy(store: StoredGraph) -> dict[str, Any]:
    """Return what is known of the policy. A store without ``duplicates`` in its report can still imply it."""
    report, policy = store.report, dict[str, Any](directed=store.directed)
    if report.get("weighted") is False and store.weighted:
        policy["duplicates"] = "sum"
    if report.get("self_loops_dropped"):
        policy["self_loops"] = "drop"
    return policy | {name: report[name] for name in ("duplicates", "self_loops") if name in report}


def list_assumed_options(store: StoredGraph, requested: Mapping[str, Any]) -> set[str]:
    """Return the policy options that have their default value only because nothing specifies them."""
    return {"duplicates", "self_loops"} - _get_stored_policy(store).keys() - requested.keys()


def make_removal_options(options: EdgeOptions) -> EdgeOptions:
    """Return the options for the edges to remove: those of the new edges, without weights."""
    node_types = None if isinstance(options.node_types, list) else options.node_types
    return dataclasses.replace(
        options, weight=None, unweighted=True, weight_multipliers=None, node_types=node_types
    )
