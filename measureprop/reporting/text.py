"""Evaluations and explanations as text, and the tables that the HTML report shares."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from measureprop.core.escapes import escape_controls

JsonObject = Mapping[str, Any]
TextTable = list[list[str]]  # The header, and then the rows.

MAX_CLASSES_SHOWN = 20
NO_LABEL = "(no label)"
OTHER_CLASSES = "(others)"

_MAX_CONFUSION_CLASSES = 12
_METRIC_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}
_HEADINGS = {"f1": "F1", "prbep": "PRBEP"}


def format_label(value: Any, width: int = 200) -> str:
    """Format `value` on one line of at most `width` characters, with control characters escaped.

    The middle is elided, since long names often differ only in their suffixes.
    """
    text = NO_LABEL if value is None else str(value)
    text = escape_controls(text if len(text) <= 2 * width else text[:width] + text[-width:])
    return text if len(text) <= width else f"{text[: (width - 1) // 2]}…{text[-(width // 2) :]}"


def select_largest(sizes: Sequence[float], count: int) -> list[int]:
    """Return the indices of the `count` largest `sizes`, descending; or all, in order, if they fit."""
    indices = list(range(len(sizes)))
    return indices if len(sizes) <= count else sorted(indices, key=lambda index: -sizes[index])[:count]


def format_counts(counts: JsonObject) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def build_table(rows: Sequence[JsonObject], omitted_keys: Collection[str] = ()) -> TextTable:
    """Format one or more `rows` with identical keys."""
    rows = [{key: value for key, value in row.items() if key not in omitted_keys} for row in rows]
    header = [_HEADINGS.get(key, key.replace("_", " ")) for key in rows[0]]
    return [header, *([_format_cell(key, value) for key, value in row.items()] for row in rows)]


def _format_cell(key: str, value: Any) -> str:
    if key in ("id", "label") or isinstance(value, str):
        return format_label(value, 60)
    if isinstance(value, float):
        return f"{value:.4g}" if key in ("weight", "score") else f"{value:.3f}"
    return "-" if value is None else f"{value:,}"


def format_basis(evaluation: JsonObject) -> str:
    """Describe the nodes that were scored, excluded and unlabelled."""
    text = f"Scored {evaluation['n_scored']:,} nodes by {evaluation['basis']}."
    if evaluation["left_out"]:
        text += f" Left out: {format_counts(evaluation['left_out'])}."
    if evaluation["unlabelled"]:
        text += f" Without a label, and so incorrect: {format_counts(evaluation['unlabelled'])}."
        if labeled_count := evaluation["n_scored"] - sum(evaluation["unlabelled"].values()):
            labeled_accuracy = (
                sum(count for true, label, count in evaluation["confusions"] if true == label) / labeled_count
            )
            text += f" Of the other {labeled_count:,}, {labeled_accuracy:.1%} are correct."
    return text


def build_metric_table(evaluation: JsonObject) -> TextTable:
    baseline = evaluation["baseline"]
    has_metrics = evaluation["accuracy"] is not None
    rows = [
        [name, f"{evaluation[key]:.3f}" if has_metrics else "-", f"{baseline[key]:.3f}"]
        for key, name in _METRIC_TITLES.items()
    ]
    if has_metrics:
        rows.insert(1, ["its 95% interval", "{:.3f} to {:.3f}".format(*evaluation["accuracy_interval"]), "-"])
    if evaluation["calibration_error"] is not None:
        rows.append(["calibration error", f"{evaluation['calibration_error']:.3f}", "-"])
        rows.append(["that of sampling alone", f"{evaluation['calibration_noise']:.3f}", "-"])
    return [["", "these labels", f"majority class ({format_label(baseline['label'], 24)})"], *rows]


def build_class_table(evaluation: JsonObject, count: int) -> tuple[TextTable, str]:
    """Return the metrics of the `count` largest classes, and a caption if others are omitted."""
    classes = evaluation["classes"]
    selected_classes = select_largest([row["support"] for row in classes], count)
    caption = f"The {count} largest of {len(classes):,} classes." if len(classes) > count else ""
    return build_table([classes[y] for y in selected_classes]), caption


def build_confusion_matrix(evaluation: JsonObject) -> tuple[list[str], list[str], list[list[int]]]:
    """Return the row names, column names and counts, with all but the largest classes pooled."""
    classes = evaluation["classes"]
    selected_classes = select_largest([row["support"] for row in classes], _MAX_CONFUSION_CLASSES)
    rows = [format_label(classes[y]["label"]) for y in selected_classes]
    if len(selected_classes) < len(classes):
        rows.append(OTHER_CLASSES)
    columns = [*rows, NO_LABEL] if evaluation["unlabelled"] else rows
    index_of_class = {y: index for index, y in enumerate(selected_classes)} | {-1: -1}
    counts = [[0] * len(columns) for _ in rows]
    for true_class, predicted, count in evaluation["confusions"]:
        row, column = (index_of_class.get(y, len(selected_classes)) for y in (true_class, predicted))
        counts[row][column] += count
    return rows, columns, counts


def format_evaluation(evaluation: JsonObject) -> str:
    classes, caption = build_class_table(evaluation, MAX_CLASSES_SHOWN)
    rows, columns, counts = build_confusion_matrix(evaluation)
    confusion = [["true \\ predicted", *(format_label(name, 10) for name in columns)]]
    confusion += [
        [format_label(name, 24), *map("{:,}".format, row)] for name, row in zip(rows, counts, strict=True)
    ]
    blocks = [
        f"{format_basis(evaluation)}\n{evaluation['verdict']}",
        _format_table(build_metric_table(evaluation)),
        f"{_format_table(classes)}\n{caption}".rstrip(),
        _format_table(confusion),
    ]
    return "\n\n".join(blocks)


def format_explanation(node: JsonObject) -> str:
    values = {key: node[key] for key in ("score", "margin", "probability") if node[key] is not None}
    details = ", ".join(f"{key} {value:.4g}" for key, value in values.items())
    is_ranking = node["margin"] is None
    if node["rank"] is not None:
        details += f", rank {node['rank']:,}"
    if node["status"] == "unreachable":
        details = "no path leads to a seed"
    elif node["status"] == "undecided" and not is_ranking:
        abstains = node["margin"] > 0 and node["probability"] is not None
        details += ", which is under the minimum confidence" if abstains else "; no class is ahead"
    count = f"{node['n_neighbors']:,}"
    is_single_ranking = is_ranking and len(node["scores"]) == 1  # Its label says nothing.
    omitted = {"label"} if is_single_ranking else set()
    sections = {
        "Best classes": [] if is_single_ranking else node["scores"],
        f"Labels of its neighbours ({count}), with their share of its edges' weight": node["votes"],
        "Neighbours, by their share of its PageRank" if is_ranking else "Strongest neighbours": node[
            "neighbors"
        ],
        "Nearest seeds": node["nearest_seeds"],
    }
    name = " ".join(format_label(node[key]) for key in ("node_type", "id") if node[key] is not None)
    label = "" if is_single_ranking else f"{format_label(node['label'])}, "
    blocks = [f"{name}: {label}{node['status']}; {details}"]
    blocks += [
        f"{title}\n{_format_table(build_table(rows, omitted))}" for title, rows in sections.items() if rows
    ]
    return "\n\n".join(blocks)


def _format_table(table: TextTable) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table)
    return "\n".join(lines)
