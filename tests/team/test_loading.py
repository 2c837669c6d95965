import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from coterie._internal import limits
from coterie._internal.config.parsing import parse_json, parse_yaml
from coterie.errors import InvalidInput
from coterie.launcher.environment import build_agent_environment, load_user_environment
from coterie.team import Team, load_team

GRAPH_PATTERN = "pattern: {kind: graph}\n"
ONE_AGENT = "agents: {a: {}}\n"
VALID_TEAM = f"""\
model: {{temperature: 0.2}}
agents:
  clerk:
    description: Café no. 1
    instructions: |
      Two
      lines.
{GRAPH_PATTERN}"""
BILLION_LAUGHS = "l0: &l0 [x, x]\n" + "".join(
    f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(40)
)


def load_team_content(directory, content):
    (directory / "team.yaml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return load_team(directory)


@pytest.mark.parametrize(
    "content",
    [
        VALID_TEAM.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_TEAM.replace("\n", "\r"),
        VALID_TEAM.encode("utf-16"),
        f"---\n{VALID_TEAM}\n\n...\n".replace("agents:", "agents: \t"),
        json.dumps({"$schema": "team.schema.json", **yaml.safe_load(VALID_TEAM)}, indent="\t"),
    ],
    ids=["windows", "old-mac", "utf-16", "spacing", "json"],
)
def test_a_file_loads_in_each_encoding_and_format(tmp_path, content):
    clerk = load_team_content(tmp_path, content).agents["clerk"]
    assert (clerk.description, clerk.instructions) == ("Café no. 1", "Two\nlines.\n")
    assert clerk.model.temperature == 0.2


INVALID_TEAMS = [
    ("", "should be a mapping with `agents` and `pattern`"),
    (ONE_AGENT, "pattern: Field required"),
    (ONE_AGENT + "pattern: {}", "pattern: needs a 'kind'"),
    (ONE_AGENT + "pattern: {kind: loop}", "pattern: 'kind' should be one of 'plan-execute',"),
    (ONE_AGENT + "pattern: {kind: magentic, manager: a}", "pattern.members: Field required"),
    (ONE_AGENT + "pattern: {kind: magentic, manager: a, members: [b]}", "unknown agent 'b'"),
    (ONE_AGENT + GRAPH_PATTERN + "limits: {seconds: 10m}", "limits.seconds: should be a number"),
    (
        ONE_AGENT + GRAPH_PATTERN + "limits: {cost: inf}",
        "limits.cost: Input should be a finite number",
    ),
    (
        ONE_AGENT + GRAPH_PATTERN + "xyz: 1",
        "unknown field 'xyz'; use name, description, model, agents, pattern, limits$",
    ),
    (ONE_AGENT + GRAPH_PATTERN + ONE_AGENT, "line 3: duplicate key 'agents'"),
    (ONE_AGENT + "---\n" + GRAPH_PATTERN, "line 2: .* one document"),
    (GRAPH_PATTERN + "agents:\n\ta: {}", "line 3: .* indent with spaces"),
    (GRAPH_PATTERN + "agents:\n  a:\n    instructions: Do this: that", "line 4: .* goes in quotes"),
    (GRAPH_PATTERN + "agents: {a: {description: !!timestamp x}}", "line 2: has the tag"),
    (
        GRAPH_PATTERN + "agents: {a: {instructions: [x]}}",
        "agents.a.instructions: should be a string[^.]*$",
    ),
    (
        GRAPH_PATTERN + "agents: {a: {instructions: {file: x}}}",
        "agents.a.instructions: .*x: No such file",
    ),
    (GRAPH_PATTERN + 'agents: {a: {instructions: {file: "\\0"}}}', "is not a valid file name"),
    (GRAPH_PATTERN + "agents: {a: {tools: do_math}}", "agents.a.tools: should be a list"),
    (GRAPH_PATTERN + "agents: {a: {tools: [do_math, 5]}}", "agents.a.tools.1: should be a mapping"),
    (GRAPH_PATTERN + "agents: {a b: {}}", "agents.a b: should be 1 to 40 letters"),
    (
        GRAPH_PATTERN + "agents: {a: {secrets: [sk-123]}}",
        "agents.a.secrets.0: should be the name of a secret",
    ),
    ("name:\xa0x\n" + ONE_AGENT, "line 1 has a no-break space"),
    (VALID_TEAM.encode("cp1252"), "save it as UTF-8"),
    (
        GRAPH_PATTERN + f"agents: {json.dumps({f'a{n}': {} for n in range(101)})}",
        "has 101 entries; the limit is 100",
    ),
    ("a: " + "[" * 100_000, "nests deeper than 64 levels"),
    ("a: &a [*a, *a]", "nests deeper than 64 levels"),
    (BILLION_LAUGHS, "too large once its aliases are expanded"),
    ("#" * (limits.MAX_DOCUMENT_BYTES + 1), "is larger than 16 MiB"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_TEAMS, ids=range(len(INVALID_TEAMS)))
def test_an_error_names_its_location(tmp_path, content, message):
    with pytest.raises(InvalidInput, match=f"team.yaml.*{message}"):
        load_team_content(tmp_path, content)


def test_referenced_files_count_towards_the_size_limit(tmp_path):
    (tmp_path / "long.md").write_text("x" * (limits.MAX_DOCUMENT_BYTES // 2))
    with pytest.raises(InvalidInput, match="including its referenced files"):
        load_team_content(
            tmp_path, GRAPH_PATTERN + "agents: {a: &a {instructions: {file: long.md}}, b: *a}"
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "the text ends"), ("```json", "found '```'"), ('{"a": 1}\n// note', "line 2.*comments")],
)
def test_a_json_syntax_error_describes_the_unexpected_text(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_json(text, "team.json")


def test_scalars_are_those_of_yaml_1_2():
    values = parse_yaml(b"[no, 12:30, 2027-01-04, 010, 1e3, true, ~]", "")
    assert values == ["no", "12:30", "2027-01-04", "010", 1000.0, True, None]


WORDS = st.sampled_from(["a", "file", "en", "name", "kind", "graph", "model", "tools", "handler"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(WORDS | st.integers(), children)
    ),
    max_leaves=6,
)
FIELD_PATHS = ["name", "model", "pattern", "limits", "agents", "agents.a", "pattern.kind"]
FIELD_PATHS += [
    f"agents.a.{field}" for field in ("instructions", "model", "tools", "handler", "mcp")
]


@given(field_path=st.sampled_from(FIELD_PATHS), value=VALUES)
def test_any_value_anywhere_loads_or_is_rejected(tmp_path_factory, field_path, value):
    document = mapping = yaml.safe_load(ONE_AGENT + GRAPH_PATTERN)
    *parent_keys, last_key = field_path.split(".")
    for name in parent_keys:
        mapping = mapping[name]
    mapping[last_key] = value
    try:
        loaded = load_team_content(tmp_path_factory.getbasetemp(), yaml.safe_dump(document))
    except InvalidInput as error:
        assert "team.yaml" in str(error)
    else:
        assert Team.model_validate_json(loaded.snapshot).agents == loaded.agents


def test_an_agent_receives_only_its_declared_secrets_from_dot_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET", "by the shell")
    Path(".env").write_bytes(b'\xef\xbb\xbfexport MINE = "a$b"\r\nSET=x\r\nOTHERS=secret\r\n')
    team = load_team_content(
        tmp_path, GRAPH_PATTERN + "agents: {a: {secrets: [MINE, SET]}, b: {secrets: [OTHERS]}}"
    )
    agent_environ = build_agent_environment(team, "a", load_user_environment())
    assert (agent_environ["MINE"], agent_environ["SET"], agent_environ.get("OTHERS")) == (
        "a$b",
        "by the shell",
        None,
    )
