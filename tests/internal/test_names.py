import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie._internal.names import build_ascii_name, is_valid_name
from coterie._internal.rpc.tls import build_agent_hostname
from coterie.errors import InvalidInput
from coterie.team import load_team
from tests.support.helpers import write_team
from tests.support.international_teams import CHINESE, FRENCH, HINDI, THAI, decompose_text

GRAPH = {"kind": "graph"}
MCP_SERVER = {"command": ["server"], "tools": ["search"]}
SEPARATORS = "/\\.:= \uff0f\u2215\u2044"
CONTROL_CHARACTERS = "\0\n\x1b\x85\u202e\u2066\u200f\u061c"
INVISIBLE_CHARACTERS = "\u200b\u200d\xad\u3164\u115f\ufe0f\u034f\U000e0041\U000e0100"


@pytest.mark.parametrize("name", [CHINESE, FRENCH, HINDI, THAI, "محاسب", "회계", "𠮷田", "é" * 40])
def test_a_name_in_any_script_is_loaded_in_its_composed_form(tmp_path, name):
    decomposed = decompose_text(name)
    agents = {decomposed: {"mcp": {decomposed: MCP_SERVER}}}
    pattern = {"kind": "discussion", "host": name, "participants": [decomposed]}
    team = load_team(write_team(tmp_path, name=decomposed, agents=agents, pattern=pattern))
    mcp_servers = team.get_agent(decomposed).mcp
    assert [team.name, *team.agents, *mcp_servers, *team.pattern.participants] == [name] * 4


@pytest.mark.parametrize("character", SEPARATORS + CONTROL_CHARACTERS + INVISIBLE_CHARACTERS)
def test_a_separator_or_a_control_or_invisible_character_is_refused(character):
    assert not is_valid_name(f"会{character}计")


@pytest.mark.parametrize(
    ("agents", "expected_error"),
    [
        ({"\u0301a": {}}, "starting with a letter or digit"),
        ({"会" * 41: {}}, "1 to 40 letters"),
        ({FRENCH: {}, decompose_text(FRENCH): {}}, "duplicate name"),
        ({"a": {"mcp": dict.fromkeys(["é", "e\u0301"], MCP_SERVER)}}, "duplicate name"),
        ({"É": {}, "é": {}}, "differ only in case"),
        ({"a": {"tools": [{"name": "do_math", "approvers": CHINESE}]}}, "ASCII letters"),
    ],
)
def test_an_invalid_or_ambiguous_name_is_reported(tmp_path, agents, expected_error):
    with pytest.raises(InvalidInput, match=expected_error):
        load_team(write_team(tmp_path, agents=agents, pattern=GRAPH))


def test_node_ids_keep_their_form_and_match_references_in_either_form(tmp_path):
    node_id = decompose_text(FRENCH)
    nodes = [
        {"id": node_id, "agent": "a"},
        {"id": "b", "agent": "a", "inputs": {"task": f"${{{FRENCH}.text}}"}},
        {"id": "c", "agent": "a"},
    ]
    pattern = GRAPH | {"nodes": nodes, "edges": [{"source": FRENCH, "target": "c"}]}
    team = load_team(write_team(tmp_path, agents={"a": {}}, pattern=pattern))
    assert team.pattern.resolved_nodes[node_id].dependents == ["b", "c"]


def test_ascii_forms_are_stable():
    assert build_agent_hostname("My_Team/Clerk") == "clerk.my_team.coterie.internal"
    assert [build_ascii_name(name) for name in (FRENCH, CHINESE)] == [
        "redactrice-e93b6eaa",
        "u-d649e955",
    ]


@given(
    st.lists(
        st.text(st.characters(categories=["L", "Nd"]), min_size=1).filter(is_valid_name),
        unique=True,
    )
)
def test_ascii_forms_are_distinct_dns_labels(names):
    labels = [build_ascii_name(name) for name in names if not name.isascii()]
    assert len(set(labels)) == len(labels)
    assert all(re.fullmatch("[a-z0-9][a-z0-9-]{0,29}[a-z0-9]", label) for label in labels)
