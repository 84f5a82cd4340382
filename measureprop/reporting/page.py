"""The report and the notebook view: HTML without scripts or external resources."""

from html import escape

from measureprop.core.version import __version__
from measureprop.reporting import svg, text
from measureprop.reporting.charts import CHART_BUILDERS, RunData
from measureprop.reporting.text import JsonObject

_MAX_CLASSES_LISTED = 100

# Every selector is scoped to .measureprop, so that a notebook's page is unaffected.
_STYLE = """
.measureprop { font: 14px/1.5 system-ui, sans-serif; max-width: 1080px; overflow-wrap: anywhere }
.measureprop h2 { margin: 1.6em 0 .5em; border-bottom: 1px solid #8884 }
.measureprop dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px }
.measureprop dt { font-weight: 600; float: none; width: auto }
.measureprop dd { margin: 0; float: none; width: auto }
.measureprop .charts { display: flex; flex-wrap: wrap; gap: 16px 40px; margin: 16px 0 }
.measureprop figure { margin: 0; flex: 1 1 380px; max-width: 520px }
.measureprop figcaption span { display: block; opacity: .7; font-size: 12px; margin-bottom: 6px }
.measureprop .table { overflow-x: auto; margin: 12px 0 }
.measureprop table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
.measureprop th, .measureprop td { padding: 2px 12px; text-align: right; border-bottom: 1px solid #8883 }
.measureprop tr > :first-child { text-align: left; padding-left: 0 }
.measureprop .alert { padding: 8px 12px; border-left: 4px solid #d55e00; background: #d55e0018 }
"""
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>measureprop report</title>"""


def render_report(run: RunData) -> str:
    """Render the HTML document. Its size is independent of the node and class counts."""
    body = ["<h1>measureprop report</h1>", _render_overview(run.summary)]
    if run.summary["classes"]:
        body += ["<h2>Accuracy</h2>", *_render_accuracy(run)]
        body += ["<h2>Labels</h2>", _render_figures(run, "shares", "confidence")]
    body += ["<h2>Solve</h2>", _render_figures(run, "convergence", "phases", "workers")]
    body += [_render_paragraph(f"Made by measureprop {__version__}."), "</div></body></html>\n"]
    style = f"<style>body {{ margin: 24px }} body > div {{ margin: auto }}{_STYLE}</style>"
    return "\n".join([_HEAD, style, '</head><body><div class="measureprop">', *body])


def render_notebook_view(run: RunData) -> str:
    """Render the overview and two charts, without reading any shard."""
    figures = _render_figures(run, "shares", "convergence")
    return f'<style>{_STYLE}</style><div class="measureprop">{_render_overview(run.summary)}{figures}</div>'


def _render_overview(summary: JsonObject) -> str:
    graph, status = summary["graph"], summary["status"]
    parameters = ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {text.format_label(value, 40)}"
        for name, value in summary["parameters"].items()
        if value is not None
    )
    descriptions = {
        "Graph": f"{graph['nodes']:,} nodes, {graph['stored_edges']:,} stored edges",
        "Node types": text.format_label(text.format_counts(graph.get("node_types", {})), 1000),
        "Output node type": text.format_label(summary.get("output_node_type", "")),
        "Nodes": text.format_counts(status),
        "Classes": f"{len(summary['classes']):,}" if summary["classes"] else "none: the targets are numbers",
        "Method": f"{summary['method']} ({parameters}); rule {summary['rule']}",
        "Solve": f"{'converged' if summary['converged'] else 'stopped'} after {summary['iterations']:,} "
        f"iterations; objective {summary['objective']:.6g}, bound {summary['bound']:.3g}",
    }
    alerts = []
    if not summary["converged"]:
        alerts.append("The solve did not converge, so labels may still change. Raise the iteration limit.")
    if status["unreachable"]:
        alerts.append(
            f"No seed reaches {status['unreachable']:,} of the nodes, so they have no label. "
            "measureprop suggest says where to add seeds."
        )
    if missing_count := summary["seeds"].get("not_in_graph"):
        examples = ", ".join(text.format_label(id_, 40) for id_ in summary["seeds"]["not_in_graph_examples"])
        alerts.append(f"{missing_count:,} of the seeds are not in the graph, such as {examples}.")
    rows = "".join(
        f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in descriptions.items() if value
    )
    return "".join(_render_paragraph(alert, alert=True) for alert in alerts) + f"<dl>{rows}</dl>"


def _render_accuracy(run: RunData) -> list[str]:
    if (evaluation := run.evaluation) is None:
        hint = "Create the report with true labels, or with held-out seeds."
        return [_render_paragraph(f"Not measured. {hint}")]
    classes, caption = text.build_class_table(evaluation, _MAX_CLASSES_LISTED)
    is_unreliable = not evaluation["signal"] or evaluation["accuracy"] <= evaluation["baseline"]["accuracy"]
    class_html = _render_table(classes)
    if len(classes) > text.MAX_CLASSES_SHOWN:
        class_html = f"<details><summary>Scores per class. {caption}</summary>{class_html}</details>"
    return [
        _render_paragraph(evaluation["verdict"], alert=is_unreliable),
        _render_paragraph(text.format_basis(evaluation)),
        _render_table(text.build_metric_table(evaluation)),
        _render_figures(run, "confusion", "reliability"),
        class_html,
    ]


def _render_paragraph(content: str, alert: bool = False) -> str:
    return ('<p class="alert">' if alert else "<p>") + f"{escape(content)}</p>"


def _render_table(table: text.TextTable) -> str:
    rows = (
        "".join(f"<td>{escape(cell)}</td>" if index else f"<th>{escape(cell)}</th>" for cell in row)
        for index, row in enumerate(table)
    )
    return f'<div class="table"><table><tr>{"</tr><tr>".join(rows)}</tr></table></div>'


def _render_figures(run: RunData, *kinds: str) -> str:
    figures = (
        f"<figure><figcaption><b>{escape(chart.title)}</b><span>{escape(chart.caption)}</span></figcaption>"
        f"{svg.render_chart(chart)}</figure>"
        for kind in kinds
        if (chart := CHART_BUILDERS[kind](run)) is not None
    )
    return f'<div class="charts">{"".join(figures)}</div>'
