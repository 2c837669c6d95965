import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.fact_index import FactIndex
from coterie_agent.tools.builtin.facts import load_fact_index, lookup_fact

FACTS_YAML = """\
Acme Ltd:
  number of shops: 12
  annual revenue in dollars: 900
  former CEO: Nobody
  marketing budget: 5
  research budget: 6
  factories: [north, south]
  founded: 1998
  motto:
Zed:
  founded: 2004
usd to eur: 0.9
C++ version: 23
release 1.5: old
plan A: walk
部门数量: 7
"""


@pytest.fixture
def context(tmp_path):
    (tmp_path / "facts.yaml").write_text(FACTS_YAML)
    return ToolContext(folder=tmp_path, config={"file": "facts.yaml"})


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("ACME_LTD.number-of-shops", "Acme Ltd.number of shops: 12"),
        ("numberOfShops", "Acme Ltd.number of shops: 12"),
        ("How many shops does Acme have?", "Acme Ltd.number of shops: 12"),
        ("total shop count", "Acme Ltd.number of shops: 12"),
        ("Acme's revenue", "Acme Ltd.annual revenue in dollars: 900"),
        ("number of factories", 'Acme Ltd.factories: ["north", "south"]'),
        ("zed founded", "Zed.founded: 2004"),
        ("Zed", 'Zed: {"founded": 2004}'),
        ("部门数量？", "部门数量: 7"),
    ],
)
def test_an_approximate_key_returns_the_fact_with_its_full_key(context, key, expected):
    assert lookup_fact(key, context) == expected


@pytest.mark.parametrize(
    ("key", "expected_error"),
    [
        ("number of shops at Zed", "number of shops"),
        ("monthly revenue", "annual revenue"),
        ("CEO", "former CEO"),
        ("budget", "research budget"),
        ("founded", "Several.*Acme Ltd.founded.*Zed.founded"),
        ("eur to usd", "usd to eur"),
        ("C# version", r"C\+\+ version"),
        ("release 15", "release 1.5"),
        ("release 5.1", "release 1.5"),
        ("plan", "plan A"),
        ("factorys of Akme", "factories"),
        ("motto", "No fact"),
        ("number", "No fact"),
        ("", "No fact"),
    ],
)
def test_an_ambiguous_or_unknown_key_is_rejected_with_suggestions(context, key, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        lookup_fact(key, context)


def test_error_messages_have_a_bounded_length(context):
    large_mapping = {"items": {f"item {index}": index for index in range(2000)}}
    (context.folder / "many.json").write_text(json.dumps(large_mapping))
    context.config = {"file": "many.json"}
    for key in ("items", "nothing"):
        with pytest.raises(ToolError) as raised:
            lookup_fact(key, context)
        assert len(str(raised.value)) < 400


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_modified_file_in_a_windows_encoding_is_reloaded(context, encoding):
    assert lookup_fact("plan a", context) == "plan A: walk"
    (context.folder / "facts.yaml").write_text("plan A: café\n", encoding, newline="\r\n")
    assert lookup_fact("plan a", context) == "plan A: café"


@pytest.mark.parametrize(
    ("config", "text", "expected_error"),
    [
        ({}, "", "file: Field required"),
        ({"files": "x"}, "", "did you mean 'file'"),
        ({"file": "gone.yaml"}, "", "gone.yaml: No such file"),
        ({"file": "facts.yaml"}, "- a list", "should map keys to facts"),
        ({"file": "facts.yaml"}, "a: 1\na: 2", "line 2: duplicate key 'a'"),
    ],
)
def test_config_validation_identifies_the_error(tmp_path, config, text, expected_error):
    (tmp_path / "facts.yaml").write_text(text)
    with pytest.raises(ToolError, match=expected_error):
        load_fact_index(ToolContext(folder=tmp_path, config=config))


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text("aAb1 .-+", max_size=5), st.integers(), min_size=1))
def test_an_exact_key_returns_its_value_among_similar_keys(mapping):
    fact_index = FactIndex(mapping)
    assert {key: fact_index.find_fact(key).value for key in mapping} == mapping
