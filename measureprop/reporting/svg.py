"""Charts as inline SVG. All text passes through `_render_text`, which escapes it."""

import math
from html import escape

from measureprop.reporting.charts import COLORS, BarChart, Chart, LineChart, MatrixChart
from measureprop.reporting.text import format_label

_WIDTH = 500
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 476, 30, 240  # Bounds of a line chart's plot area.
_MAX_NAME_LENGTH = 22
_CHARACTER_WIDTH = 7.5
_GRID_LINE_STYLE = 'stroke="currentColor" stroke-opacity="0.15"'


def render_chart(chart: Chart) -> str:
    if isinstance(chart, LineChart):
        shapes, height = _render_lines(chart)
    elif isinstance(chart, BarChart):
        shapes, height = _render_bars(chart)
    else:
        assert isinstance(chart, MatrixChart)
        shapes, height = _render_matrix(chart)
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="{escape(chart.title)}" '
        f'font-size="12" fill="currentColor">{"".join(shapes)}</svg>'
    )


def _render_text(
    x: float, y: float, text: str, anchor: str = "start", style: str = "", width: int = 60
) -> str:
    """Render `text`, truncated to `width` characters with the full text as a tooltip."""
    tooltip = f"<title>{escape(text)}</title>" if len(text) > width else ""
    geometry = f'x="{x:.1f}" y="{y:.1f}" dy="0.35em" text-anchor="{anchor}"'
    return f"<text {geometry} {style}>{tooltip}{escape(format_label(text, width))}</text>"


def _render_rectangle(x: float, y: float, width: float, height: float, color: str, opacity: float = 1) -> str:
    geometry = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {geometry} fill="{color}" fill-opacity="{opacity:.2f}"/>'


def _render_legend(names: list[str], x: float) -> list[str]:
    shapes = []
    for name, color in zip(filter(None, names), COLORS, strict=False):
        shapes += [_render_rectangle(x, 5, 10, 10, color), _render_text(x + 14, 10, name)]
        x += 28 + _CHARACTER_WIDTH * len(name)
    return shapes


def _compute_ticks(values: list[float], integer_only: bool) -> list[float]:
    """Return at least two round tick values that span `values`."""
    low, high = min(values, default=0), max(values, default=1)
    span = high - low if high - low > 1e-6 else 0.1
    power = 10 ** math.floor(math.log10(span / 6))
    step = max(next(power * k for k in (1, 2, 5, 10, 20) if power * k * 6 >= span), integer_only)
    first = math.floor(low / step + 1e-9)
    return [index * step for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _format_number(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{value:g}"


def _render_lines(chart: LineChart) -> tuple[list[str], float]:
    points = [
        [
            (x, math.log10(y) if chart.log_scale else y)
            for x, y in zip(chart.x, values, strict=False)
            if math.isfinite(y) and (y > 0 or not chart.log_scale)
        ]
        for values in chart.series.values()
    ]
    y_values = [y for line in points for _, y in line]
    x_ticks = _compute_ticks([*chart.x, 0, 1] if chart.diagonal else chart.x, integer_only=chart.log_scale)
    y_range = y_values if chart.log_scale else [0, 1, *y_values]
    y_ticks = _compute_ticks(y_range, integer_only=chart.log_scale or chart.filled)

    def scale_x(x: float) -> float:
        return _LEFT + (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * (_RIGHT - _LEFT)

    def scale_y(y: float) -> float:
        return _BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (_BOTTOM - _TOP)

    shapes = _render_legend(list(chart.series), _LEFT)
    shapes.append(_render_text(_LEFT, 10, chart.y_label))
    shapes.append(_render_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, chart.x_label, "middle"))
    shapes += [_render_text(scale_x(x), _BOTTOM + 14, _format_number(x), "middle") for x in x_ticks]
    for y in y_ticks:
        shapes.append(f'<path d="M{_LEFT} {scale_y(y):.1f}H{_RIGHT}" {_GRID_LINE_STYLE}/>')
        tick_label = f"1e{y:g}" if chart.log_scale else _format_number(y)
        shapes.append(_render_text(_LEFT - 8, scale_y(y), tick_label, "end"))
    if chart.diagonal:
        shapes.append(f'<path d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}" stroke="gray" stroke-dasharray="4"/>')
    for line, color in zip(points, COLORS, strict=False):
        pixels = [(scale_x(x), scale_y(y)) for x, y in line]
        if chart.filled:
            for (x, y), right in zip(pixels, map(scale_x, chart.x[1:]), strict=True):
                shapes.append(_render_rectangle(x, y, 0.92 * (right - x), _BOTTOM - y, color))
            continue
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in pixels)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        if len(pixels) <= 20:
            shapes += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{color}"/>' for x, y in pixels]
    return shapes, _BOTTOM + 46


def _compute_margin(names: list[str]) -> float:
    return 12 + _CHARACTER_WIDTH * min(max(map(len, names)), _MAX_NAME_LENGTH)


def _render_bars(chart: BarChart) -> tuple[list[str], float]:
    left, thickness = _compute_margin(chart.names), 11 if len(chart.series) > 1 else 16
    scale = (_WIDTH - left - 76) / (max(map(max, chart.series.values())) or 1)
    shapes = _render_legend(list(chart.series), left)
    y = 26.0 if shapes else 4.0
    for index, name in enumerate(chart.names):
        center = y + thickness * len(chart.series) / 2
        shapes.append(_render_text(left - 8, center, name, "end", width=_MAX_NAME_LENGTH))
        for values, color in zip(chart.series.values(), COLORS, strict=False):
            length, value = values[index] * scale, chart.value_format.format(values[index])
            shapes.append(_render_rectangle(left, y, length, thickness - 1, color))
            shapes.append(_render_text(left + length + 4, y + thickness / 2, value, style='font-size="10"'))
            y += thickness
        y += 6
    return shapes, y


def _render_matrix(chart: MatrixChart) -> tuple[list[str], float]:
    left = _compute_margin(chart.rows)
    size = min((_WIDTH - left) / len(chart.columns), 64)
    is_horizontal = _compute_margin(chart.columns) <= size + 12
    top = 20 if is_horizontal else _compute_margin(chart.columns)
    shapes = []
    for index, name in enumerate(chart.columns):
        x = left + (index + 0.5) * size
        rotation = f'transform="rotate(-90 {x:.1f} {top - 6:.1f})"'
        if is_horizontal:
            shapes.append(_render_text(x, 8, name, "middle"))
        else:
            shapes.append(_render_text(x, top - 6, name, style=rotation, width=_MAX_NAME_LENGTH))
    for row, (name, counts) in enumerate(zip(chart.rows, chart.counts, strict=True)):
        y = top + row * size
        shapes.append(_render_text(left - 8, y + size / 2, name, "end", width=_MAX_NAME_LENGTH))
        for index, count in enumerate(counts):
            x, fraction = left + index * size, count / (sum(counts) or 1)
            shapes.append(_render_rectangle(x, y, size - 1, size - 1, COLORS[0], 0.04 + 0.96 * fraction))
            if count:
                text = _format_number(float(f"{count:.3g}")) if count >= 1e4 else str(count)
                style = f'font-size="{min(12, 1.5 * size / len(text)):.1f}"'
                if fraction > 0.6:
                    style += ' fill="white"'
                shapes.append(_render_text(x + size / 2, y + size / 2, text, "middle", style))
    return shapes, top + size * len(chart.rows)
