"""The `chart_generator` tool and the `chart` handler."""

import hashlib
import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from coterie._internal.config.validation import StrictModel
from coterie.tools import ToolContext, tool
from coterie_agent.tools.builtin.svg_chart import SERIES_COLORS, SvgChart
from coterie_agent.tools.builtin.validation import validate_fields

MAX_POINTS = 10_000

ChartKind = Literal["bar", "line"]
_Value = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-1e100, le=1e100)]
_Values = Annotated[list[_Value], Field(min_length=1, max_length=MAX_POINTS)]


class ChartConfig(StrictModel):
    width: int = Field(800, ge=400, le=4000)
    height: int = Field(450, ge=300, le=4000)


class _ChartInputs(StrictModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    kind: ChartKind = "bar"
    title: str = ""
    labels: list[str] = Field(default_factory=list)
    values: _Values | None = None
    series: dict[str, _Values] = Field(default_factory=dict, max_length=len(SERIES_COLORS))

    @property
    def all_series(self) -> dict[str, list[float]]:
        return {"": self.values} if self.values else self.series

    @property
    def point_count(self) -> int:
        return len(self.labels or next(iter(self.all_series.values())))

    @model_validator(mode="after")
    def _validate_series_lengths(self) -> Self:
        if bool(self.values) == bool(self.series):
            raise ValueError("give either values, a list of numbers, or series, named lists")
        for name, values in self.all_series.items():
            if len(values) != self.point_count:
                raise ValueError(
                    f"{name[:60] or 'values'} has {len(values)} numbers, but should have"
                    f" {self.point_count}, one for each label"
                )
        return self


def parse_config(context: ToolContext) -> ChartConfig:
    return validate_fields(ChartConfig, context.config, "config")


@tool(repeatable=True)
def chart(inputs: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Draw a bar or line chart as an SVG file."""
    config = parse_config(context)
    chart_inputs = validate_fields(_ChartInputs, {**context.params, **inputs}, "inputs")
    labels = chart_inputs.labels or [str(index + 1) for index in range(chart_inputs.point_count)]
    svg_chart = SvgChart(
        chart_inputs.title, labels, chart_inputs.all_series, config.width, config.height
    )
    svg = svg_chart.render_bars() if chart_inputs.kind == "bar" else svg_chart.render_lines()
    stem = "-".join(re.findall(r"[a-z0-9]+", chart_inputs.title[:40].lower())) or "chart"
    name = f"{stem}-{hashlib.sha256(svg.encode()).hexdigest()[:12]}.svg"
    context.add_file(name, svg)
    return {"file": name, "kind": chart_inputs.kind, "points": chart_inputs.point_count}


@tool(repeatable=True)
def chart_generator(
    title: str,
    labels: list[str],
    context: ToolContext,
    values: list[float] | None = None,
    series: dict[str, list[float]] | None = None,
    kind: ChartKind = "bar",
) -> dict[str, Any]:
    """Draw a chart as a file. Give values, one for each label, or several named series of them."""
    inputs = {"title": title, "labels": labels, "values": values or None, "series": series}
    return chart({**inputs, "kind": kind}, context)
