from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.chart import chart, chart_generator


def render_chart(**inputs):
    context = ToolContext()
    output = chart(inputs, context)
    [file] = context.files
    assert (file.name, file.media_type) == (output["file"], "image/svg+xml")
    return ElementTree.fromstring(file.content)


def test_bars_start_at_zero_and_are_proportional():
    _, *bars = render_chart(values=[10, -5, 20]).findall("{*}rect")
    (y1, h1), (y2, h2), (y3, h3) = ((float(bar.get("y")), float(bar.get("height"))) for bar in bars)
    assert (h1, h3) == pytest.approx((2 * h2, 4 * h2), abs=0.01)
    assert (y1 + h1, y3 + h3) == pytest.approx((y2, y2), abs=0.01)


def test_each_series_is_a_line_and_overlapping_labels_are_skipped():
    svg = render_chart(kind="line", series={"up": list(range(3000)), "level": [5] * 3000})
    assert [len(line.get("points").split()) for line in svg.findall("{*}polyline")] == [3000] * 2
    texts = [text.text for text in svg.findall("{*}text")]
    assert {"up", "level"} <= set(texts) and len(texts) < 40


def test_markup_in_text_is_escaped():
    svg = render_chart(title='<script>"&\x00', labels=["</text>"], series={"<a>": [1]})
    assert {'<script>"&', "</text>", "<a>"} <= {text.text for text in svg.findall("{*}text")}


def test_the_file_name_depends_on_the_content():
    context = ToolContext()
    names = [chart_generator("../Sales", ["a"], context, [value])["file"] for value in (1, 1, 2)]
    assert names[0] == names[1] != names[2] and names[0].startswith("sales-")


@pytest.mark.parametrize(
    ("inputs", "expected_error"),
    [
        ({}, "give either values"),
        ({"values": [1], "labels": ["a", "b"]}, "values has 1 numbers, but should have 2"),
        ({"series": {"a": [1], "b": [1, 2]}}, "b has 2 numbers"),
        ({"values": [1, "2"]}, r"values\.1"),
        ({"values": [True]}, r"values\.0"),
        ({"values": [1] * 10_001}, "at most 10000"),
        ({"values": [1], "kind": "pie"}, "'bar' or 'line'"),
    ],
)
def test_an_error_identifies_the_invalid_input(inputs, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        render_chart(**inputs)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.text(), st.floats(-1e100, 1e100)), min_size=1, max_size=8),
    st.sampled_from(["bar", "line"]),
)
def test_any_data_is_drawn_inside_the_viewport(rows, kind):
    labels, values = map(list, zip(*rows, strict=True))
    svg = render_chart(kind=kind, title=labels[0], labels=labels, values=values)
    shapes = [*svg.findall("{*}rect")[1:], *svg.findall("{*}circle")]
    assert len(shapes) == len(values)
    for shape in shapes:
        top = float(shape.get("y") or shape.get("cy"))
        assert 0 < top <= top + float(shape.get("height", 0)) < 450
