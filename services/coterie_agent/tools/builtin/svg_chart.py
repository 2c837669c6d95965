"""Lays out a bar or line chart and writes it as SVG."""

import math
import unicodedata
from decimal import Decimal
from xml.etree.ElementTree import Element, SubElement, tostring

SERIES_COLORS = (
    "#3b6fd4",
    "#e8842c",
    "#2a9d78",
    "#c9455b",
    "#8760c2",
    "#c9a400",
    "#38a8c9",
    "#76706a",
)

_TEXT_COLOR, _MUTED_COLOR, _GRID_COLOR = "#1f2733", "#566070", "#e4e7ec"
_MARGIN = 24
_FONT_SIZE = 12
_CHARACTER_WIDTH = 7
"""An estimate in pixels, because no font metrics are available."""
_ROW_HEIGHT = 20
_MAX_ROTATED_LABEL_WIDTH = 110


class SvgChart:
    """Single use: call either `render_bars` or `render_lines`, once."""

    def __init__(
        self, title: str, labels: list[str], series: dict[str, list[float]], width: int, height: int
    ) -> None:
        self._labels, self._series, self._height = labels, series, height
        self._right = width - _MARGIN
        self._top = _MARGIN
        self._svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        _set_attributes(self._svg, width=width, height=height, viewBox=f"0 0 {width} {height}")
        _set_attributes(
            self._svg, font_family="system-ui, sans-serif", font_size=_FONT_SIZE, fill=_MUTED_COLOR
        )
        self._add_element("title", _truncate_text(title, 2000) or "Chart")
        self._add_element("rect", width=width, height=height, fill="#fff")
        if title:
            heading = _truncate_text(title, (width - 2 * _MARGIN) / 1.5)
            self._add_element(
                "text", heading, x=_MARGIN, y=34, font_size=17, font_weight=600, fill=_TEXT_COLOR
            )
            self._top += 32
        if any(series):
            self._draw_legend()

    def render_bars(self) -> str:
        self._draw_axes(from_zero=True)
        width = min(self._category_width * 0.76 / len(self._series), 72)
        value_labels = (
            _format_number(value) for values in self._series.values() for value in values
        )
        show_values = all(_estimate_width(label) <= width + 4 for label in value_labels)
        zero_y = self._scale_y(0)
        for series_index, values in enumerate(self._series.values()):
            for index, value in enumerate(values):
                x = self._scale_x(index) + (series_index - len(self._series) / 2) * width
                y = self._scale_y(value)
                size = {"width": width * 0.94, "height": abs(y - zero_y)}
                self._add_element(
                    "rect",
                    x=x + width * 0.03,
                    y=min(y, zero_y),
                    fill=SERIES_COLORS[series_index],
                    **size,
                )
                if show_values:
                    label_y = y + 14 if value < 0 else y - 5
                    position = {"x": x + width / 2, "y": label_y}
                    self._add_element(
                        "text",
                        _format_number(value),
                        text_anchor="middle",
                        fill=_TEXT_COLOR,
                        **position,
                    )
        return tostring(self._svg, encoding="unicode")

    def render_lines(self) -> str:
        self._draw_axes(from_zero=False)
        is_sparse = self._category_width >= 14
        for values, color in zip(self._series.values(), SERIES_COLORS, strict=False):
            points = [
                (self._scale_x(index), self._scale_y(value)) for index, value in enumerate(values)
            ]
            line = self._add_element(
                "polyline", points=" ".join(f"{x:.2f},{y:.2f}" for x, y in points)
            )
            _set_attributes(line, fill="none", stroke=color, stroke_linejoin="round")
            _set_attributes(line, stroke_width=2.5 if is_sparse else 1.5)
            for x, y in points if is_sparse else ():
                self._add_element("circle", cx=x, cy=y, r=4, fill=color, stroke="#fff")
        return tostring(self._svg, encoding="unicode")

    def _draw_legend(self) -> None:
        x = _MARGIN
        for name, color in zip(self._series, SERIES_COLORS, strict=False):
            text = _truncate_text(name, 140)
            if x + _estimate_width(text) + 16 > self._right:
                x, self._top = _MARGIN, self._top + _ROW_HEIGHT
            self._add_element("circle", cx=x + 5, cy=self._top, r=5, fill=color)
            self._add_element("text", text, x=x + 15, y=self._top + 4)
            x += _estimate_width(text) + 32
        self._top += _ROW_HEIGHT + 8

    def _draw_axes(self, *, from_zero: bool) -> None:
        values = [value for values in self._series.values() for value in values]
        values += [0] if from_zero else []
        ticks = _compute_ticks(min(values), max(values))
        self._axis_min, self._axis_max = float(ticks[0]), float(ticks[-1])
        self._left = _MARGIN + max(_estimate_width(_format_number(tick)) for tick in ticks) + 8
        self._category_width = (self._right - self._left) / len(self._labels)
        self._draw_x_labels()
        for tick in ticks:
            y = self._scale_y(float(tick))
            stroke = _MUTED_COLOR if tick == 0 else _GRID_COLOR
            self._add_element("line", x1=self._left, x2=self._right, y1=y, y2=y, stroke=stroke)
            self._add_element(
                "text", _format_number(tick), x=self._left - 8, y=y + 4, text_anchor="end"
            )

    def _draw_x_labels(self) -> None:
        """Rotate labels unless they fit or are short, and skip labels that would overlap."""
        labels = [
            _truncate_text(label, max(self._category_width - 8, _MAX_ROTATED_LABEL_WIDTH))
            for label in self._labels
        ]
        max_label_width = max(map(_estimate_width, labels))
        is_rotated = (
            max_label_width + 8 > self._category_width and max_label_width > 5 * _CHARACTER_WIDTH
        )
        # Negative bars need space for their value labels above the axis labels.
        gap = _ROW_HEIGHT + (12 if self._axis_min < 0 else 0)
        self._bottom = self._height - _MARGIN - gap - (max_label_width * 0.6 if is_rotated else 0)
        if is_rotated:
            self._left = max(self._left, int(max_label_width * 0.75 - self._category_width / 2) + 8)
            self._category_width = (self._right - self._left) / len(labels)
        label_step = math.ceil(
            (1.5 * _ROW_HEIGHT if is_rotated else max_label_width + 8) / self._category_width
        )
        for index in range(0, len(labels), label_step):
            x, y = self._scale_x(index), self._bottom + gap
            text = self._add_element("text", labels[index], x=x, y=y, text_anchor="middle")
            if is_rotated:
                _set_attributes(text, text_anchor="end", transform=f"rotate(-40 {x:.2f} {y:.2f})")

    def _scale_x(self, index: int) -> float:
        return self._left + (index + 0.5) * self._category_width

    def _scale_y(self, value: float) -> float:
        fraction = (value - self._axis_min) / (self._axis_max - self._axis_min)
        return self._bottom - fraction * (self._bottom - self._top)

    def _add_element(self, tag: str, text: str = "", /, **attributes: str | float) -> Element:
        element = SubElement(self._svg, tag)
        element.text = text
        _set_attributes(element, **attributes)
        return element


def _set_attributes(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.6g}")


def _compute_ticks(min_value: float, max_value: float) -> list[Decimal]:
    """Return ticks that span the range, with a step of 1, 2 or 5 times a power of ten."""
    low, high = Decimal(str(min_value)), Decimal(str(max_value))
    if high - low <= max(abs(high) / 10**12, Decimal("1e-300")):
        low, high = min(low, Decimal(0)), max(high, Decimal(0))
        high += 1 if high - low < Decimal("1e-300") else 0
    min_step = (high - low) / 6
    steps = (Decimal(size).scaleb(min_step.adjusted()) for size in (1, 2, 5, 10))
    step = next(step for step in steps if step >= min_step)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _format_number(value: float | Decimal) -> str:
    number = Decimal(str(value)).normalize()
    return f"{number:z,f}" if -6 < number.adjusted() < 12 else f"{number:e}"


def _estimate_width(text: str) -> int:
    return sum(
        _FONT_SIZE if unicodedata.east_asian_width(character) in "WF" else _CHARACTER_WIDTH
        for character in text
    )


def _truncate_text(text: str, max_width: float) -> str:
    """Return `text` on one line, without characters that XML forbids, cut to `max_width`."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    if _estimate_width(text) <= max_width:
        return text
    # Labels often differ only at the end, so remove the middle.
    kept_length = max(
        1, int(len(text) * (max_width - _CHARACTER_WIDTH) / _estimate_width(text) / 2)
    )
    return f"{text[:kept_length]}…{text[-kept_length:]}"
