import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie._internal import limits
from coterie.team.references import ReferenceExpander, parse_template


def expand_references(value, **sources):
    return ReferenceExpander(sources).expand_template(parse_template(value, []))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${a.n}", 10),
        ("${ a.list }", [{"ok": True}, None]),
        ("${a.list.0.ok}", True),
        ("${a.list.1}", None),
        ({"k": ["${a.n}", "n=${a.n}"]}, {"k": [10, "n=10"]}),
        ("${task}: ${a.list}", 'say ${a.n}: [{"ok": true}, null]'),
        ("$${a.n}", "${a.n}"),
        ("$$${a.n}", "$10"),
        ("$5 and $$ and {x}", "$5 and $$ and {x}"),
        ("$${HOME:-${a.n}}", "${HOME:-10}"),
    ],
)
def test_references_are_expanded_once_and_keep_their_type(template, expected):
    result = expand_references(
        template, task="say ${a.n}", a={"n": 10, "list": [{"ok": True}, None]}
    )
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${a.x}", "no 'x' in a mapping of list"),
        ("${a.list.1}", "no '1' in a list of 1"),
        ("${a.list.-1}", "no '-1' in a list of 1"),
        ("${a.list.0.0}", "no '0' in text"),
    ],
)
def test_the_error_for_a_missing_key_describes_the_value(template, message):
    with pytest.raises(ValueError, match=message):
        expand_references(template, a={"list": ["text"]})


def test_expansion_is_limited_per_node_per_graph_and_in_depth():
    large_text = "x" * limits.MIB
    with pytest.raises(ValueError, match="node's references expand past 16 MiB"):
        expand_references("${task}" * 17, task=large_text)
    expander, template = ReferenceExpander({"task": large_text}), parse_template("${task}", [])
    with pytest.raises(ValueError, match="graph's references expand past 128 MiB"):
        for _ in range(129):
            expander.expand_template(template)
    with pytest.raises(ValueError, match="nests deeper"):
        expand_references("${a}", a=json.loads("[" * 70 + "]" * 70))


@settings(derandomize=True, deadline=None)
@given(st.text("${}a. "))
def test_any_text_can_be_escaped(text):
    *leading_parts, last_part = text.split("{")
    escaped_parts = [part + "$" * (len(part) - len(part.rstrip("$"))) for part in leading_parts]
    assert expand_references("{".join([*escaped_parts, last_part])) == text
