"""Summaries of runs, graphs and jobs, as text."""

from typing import Any

from measureprop.core.escapes import escape_controls
from measureprop.io.options import list_values

_MAX_CLASSES_SHOWN = 20
_MAX_CHANGES_SHOWN = 10
_SKIPPED_LINE_TITLES = {f"{kind}_lines": f"{kind} line(s) skipped" for kind in ("title", "comment", "blank")}
_EDGE_COUNT_TITLES = {
    "edges_read": "read",
    "duplicates_merged": "repeat(s) merged",
    "self_loops_dropped": "self-loop(s) dropped",
    "zero_weights_dropped": "zero weight(s) dropped",
}
_APPEND_COUNT_TITLES = {
    "edges_added": "edge(s) added",
    "nodes_added": "node(s) added",
    "edges_removed": "edge(s) removed",
    "removals_ignored": "removal(s) repeated or not in the graph",
}
_SEED_COUNT_TITLES = {
    "used": "used",
    "added": "added",
    "with_several_labels": "with several labels",
    "repeated": "repeat(s) merged",
    "unlabelled": "without a label",
    "not_in_graph": "not in the graph",
}
_FEATURE_COUNT_TITLES = {"columns": "columns", "rows": "rows used", "not_in_graph": "not in the graph"}


def format_summary(summary: dict[str, Any], output: str | None = None) -> str:
    """Format a run's input and solver statistics, and a table of its largest classes."""
    from measureprop.io.input_files import get_display_name

    seeds, outcome = summary["seeds"], "converged" if summary["converged"] else "NOT converged"
    bound = f"bound {summary['bound']:.3g}" if summary["certified"] else "approximate, with no bound"
    node_type = summary.get("output_node_type")
    lines = format_graph_lines(summary["graph"]) | {
        "Seeds": _join_clauses(
            _format_source(seeds),
            _format_counts(seeds, _SEED_COUNT_TITLES),
            _format_weights(seeds, ""),
            _format_type_counts(seeds),
        ),
        "Features": _format_counts(summary.get("features") or {}, _FEATURE_COUNT_TITLES),
        "Method": f"{summary['method']} ({format_mapping(summary['parameters'])}); rule {summary['rule']}",
        "Solve": f"{outcome} after {summary['iterations']:,} iterations; "
        f"objective {summary['objective']:.6g}, {bound}",
        "Nodes": ", ".join(f"{count:,} {status}" for status, count in summary["status"].items()),
        "Output": f"the nodes of type {escape_controls(node_type)}" if node_type else "",
        "Accuracy": _format_held_out(summary.get("held_out", {})),
        "Recall": _format_recall(seeds),
        "Time": format_seconds(summary["seconds"]),
        "Wrote": escape_controls(get_display_name(output)) if output and output != "-" else "",
    }
    classes = [] if summary["rule"] == "rank" else summary["classes"]
    return "\n".join([format_lines(lines), *_format_class_table(classes)])


def _format_held_out(held_out: dict[str, Any]) -> str:
    if "accuracy" not in held_out:
        return ""
    if held_out["accuracy"] is None:
        return f"no estimate: {held_out['reason']}"
    return f"about {held_out['accuracy']:.2f}, by {held_out['seeds']:,} held-out seeds"


def format_changes(changes: Any, is_ranking: bool) -> str:
    """Format the row count and the first rows of an update's `changes`, as a paragraph after the summary."""
    lines = [
        f"\n\n{'Nodes that entered the top' if is_ranking else 'Nodes whose label changed'}: {len(changes):,}"
    ]
    for row in changes[:_MAX_CHANGES_SHOWN].to_pylist():
        name = " ".join(str(row[key]) for key in ("node_type", "id") if key in row)
        labels = [
            str(row[key] if row[key] is not None else "no label")
            for key in ("previous_label", "label")
            if key in row
        ]
        change = ", ".join([f"rank {row['rank']:,}", *labels]) if is_ranking else " -> ".join(labels)
        lines.append(escape_controls(f"  {name}: {change}"))
    if len(changes) > _MAX_CHANGES_SHOWN:
        lines.append("  ... Write them all with --changes FILE.")
    return "\n".join(lines)


def _format_recall(seed_report: dict[str, Any]) -> str:
    recalls = ", ".join(
        f"{row['recall']:.0%} in the top {row['top']:,}" for row in seed_report.get("recall", [])
    )
    return recalls and f"of {seed_report['held_out']:,} held-out seeds, {recalls}"


def format_lines(lines: dict[str, str]) -> str:
    """Format the non-empty `lines` with their titles aligned."""
    width = max(map(len, lines)) + 2
    return "\n".join(f"{title:<{width}}{line}" for title, line in lines.items() if line)


def format_graph_lines(graph: dict[str, Any]) -> dict[str, str]:
    """Format a graph's report, which must include ``nodes``, ``stored_edges`` and ``shards``."""
    size_titles = {
        "nodes": "nodes",
        "stored_edges": "stored edges",
        "components": "component(s)",
        "shards": "shard(s)",
    }
    order = f"order {graph.get('ordering')}"
    if reason := graph.get("ordering_reason"):
        order += f" ({reason})"
    return {
        "Vectors": _format_vectors(graph.get("vectors", {})),
        "Edges": _join_clauses(
            _format_source(graph), _format_counts(graph, _EDGE_COUNT_TITLES), _format_weights(graph)
        ),
        "Appended": _format_counts(graph.get("appended", {}), _APPEND_COUNT_TITLES),
        "Graph": _join_clauses(_format_counts(graph, size_titles), order),
        "Types": _format_type_counts(graph),
    }


def format_status(status: dict[str, Any]) -> str:
    """Format a job's `status` on one line."""
    line = status["state"]
    if status.get("converged") is False:
        line += ", NOT converged"
    if "iteration" in status:
        line += f": iteration {status['iteration']:,}, bound {status['bound']:.3g}"
    if status["state"] == "running" and "target" in status:
        line += f", stop at {status['target']:.3g}"
        if status["workers"]:
            line += f", workers {status['workers']}"
    return f"{line}. {status.get('shell_error', status['error'])}" if "error" in status else line


def format_seconds(seconds: dict[str, float]) -> str:
    """Format the phases that took at least 5 ms."""
    return ", ".join(f"{name} {duration:.2f} s" for name, duration in seconds.items() if duration >= 0.005)


def _format_vectors(report: dict[str, Any]) -> str:
    """Format the file name, statistics and options. The measured ``recall`` overrides the target."""
    statistics = {key: value for key, value in report.items() if key not in ("name", "options")}
    options = {key: value for key, value in report.get("options", {}).items() if key not in statistics}
    return _join_clauses(report.get("name", ""), format_mapping(statistics), format_mapping(options))


def _format_source(report: dict[str, Any]) -> str:
    """Format the file name, its header's columns, and the counts of skipped lines."""
    columns = report.get("columns")
    header = "header: " + _format_value(report["header"]) if report.get("header") else "no header"
    if report.get("header") and isinstance(columns, dict):
        header = "header: " + ", ".join(
            str(name) if name == role else f"{name} as {role}" for role, name in columns.items() if name
        )
    skipped = _format_counts(report, _SKIPPED_LINE_TITLES)
    layout = _join_clauses(header, skipped) if report.get("format") == "text" else ""
    return str(report.get("name", "")) + (f" ({layout})" if layout else "")


def _format_weights(report: dict[str, Any], default: str = "unweighted") -> str:
    """Format the weight column of each kind of file in `report`, or `default`, and any multipliers."""
    columns = [roles["weight"] for roles in list_values(report.get("columns"))]
    descriptions = dict.fromkeys(
        f"weights from column {column!r}" if column else default for column in columns
    )
    multipliers = report.get("weight_multiplier")
    return ", ".join(descriptions) + (f", multiplied by {_format_value(multipliers)}" if multipliers else "")


def _format_counts(report: dict[str, Any], titles: dict[str, str]) -> str:
    return ", ".join(
        f"{_format_value(report[key])} {name.replace('(s)', '' if report[key] == 1 else 's')}"
        for key, name in titles.items()
        if report.get(key)
    )


def _format_type_counts(report: dict[str, Any]) -> str:
    counts = report.get("node_types", {})
    return escape_controls(", ".join(f"{count:,} {name}" for name, count in counts.items() if count))


def _join_clauses(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def format_mapping(report: dict[str, Any]) -> str:
    """Format `report` on one line, omitting zero and empty values."""
    return ", ".join(
        f"{key.replace('_', ' ')} {_format_value(value)}" for key, value in report.items() if value
    )


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"({format_mapping(value)})"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_value, value[:5])) + (", ...]" if len(value) > 5 else "]")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _format_class_table(classes: list[dict[str, Any]]) -> list[str]:
    if not classes:
        return []
    listed_classes = classes
    if len(classes) > _MAX_CLASSES_SHOWN:
        listed_classes = sorted(classes, key=lambda row: -row["predicted"])[:_MAX_CLASSES_SHOWN]
    width = max([5, *(len(str(row["label"])[:40]) for row in listed_classes)])
    lines = [
        "",
        f"{'class':<{width}} {'seeds':>10} {'seed share':>11} {'predicted':>12} {'predicted share':>16}",
    ]
    lines += [
        f"{row['label']!s:<{width}.40} {row['seeds']:>10,} {row['seed_share']:>11.1%} "
        f"{row['predicted']:>12,} {row['predicted_share']:>16.1%}"
        for row in listed_classes
    ]
    if omitted_count := len(classes) - len(listed_classes):
        lines.append(f"and {omitted_count:,} more classes")
    return lines
