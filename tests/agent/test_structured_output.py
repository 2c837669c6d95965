import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie_agent.structured_output import NotJsonError, parse_arguments, parse_structured_output
from tests.agent.models.sample_data import LEDGER_SCHEMA, SampleLedger

FINAL_LEDGER = '{"satisfied": true, "next": null}'


def parse_reply(text, whole_only=False, schema=LEDGER_SCHEMA):
    return json.loads(parse_structured_output(text, schema, whole_only=whole_only))


def build_ledger_json(agent):
    return json.dumps({"satisfied": False, "next": {"agent": agent}})


@pytest.mark.parametrize(
    "text", [FINAL_LEDGER, f"```json\r\n{FINAL_LEDGER}\r\n```\n", f"\ufeff ~~~{FINAL_LEDGER}~~~"]
)
def test_an_object_that_is_the_whole_reply_is_always_parsed(text):
    assert parse_reply(text) == parse_reply(text, whole_only=True) == json.loads(FINAL_LEDGER)


@pytest.mark.parametrize(
    "text",
    [
        f"Fill {{this}} in:\n```\n{FINAL_LEDGER}\n```\nDone.",
        f"{FINAL_LEDGER} Or not.",
        f"{FINAL_LEDGER}\nAgain: {FINAL_LEDGER}",
    ],
)
def test_an_object_in_prose_is_extracted_unless_whole_only_is_set(text):
    assert parse_reply(text) == json.loads(FINAL_LEDGER)
    with pytest.raises(NotJsonError):
        parse_reply(text, whole_only=True)


@pytest.mark.parametrize(
    ("raw_value", "agent"),
    [
        ("Weather ", "weather"),
        (" Writer", "Writer"),
        ("Role: Data\\_Analyst", "Data_Analyst"),
        ("**Role:** data analyst.", "Data_Analyst"),
        ("`@writer`", "Writer"),
    ],
)
def test_an_enum_value_is_matched_despite_case_and_markup(raw_value, agent):
    assert parse_reply(build_ledger_json(raw_value))["next"]["agent"] == agent


def test_a_markdown_escape_is_removed_even_if_it_makes_the_json_invalid():
    text = r'{"satisfied": false, "next": {"agent": "Data\_Analyst"}, "reason": "a\\_b"}'
    assert parse_reply(text) == {
        "satisfied": False,
        "next": {"agent": "Data_Analyst"},
        "reason": r"a\_b",
    }


def test_strings_are_coerced_only_where_the_schema_allows_no_string():
    text = '{"satisfied": "False", "next": {"agent": "Writer", "needs": ["2"]}, "reason": "true"}'
    expected = {"satisfied": False, "next": {"agent": "Writer", "needs": [2]}, "reason": "true"}
    assert parse_reply(text) == expected
    assert parse_reply('{"satisfied": "true", "next": "None", "reason": null}') == json.loads(
        FINAL_LEDGER
    )


@pytest.mark.parametrize("raw_value", ["AB", "not approved", "Not: approved", "approved: no"])
def test_an_ambiguous_enum_value_is_not_coerced(raw_value):
    schema = json.dumps(
        {"type": "object", "properties": {"v": {"enum": ["a_b", "a-b", "approved"]}}}
    )
    with pytest.raises(ValueError, match="is not one of"):
        parse_reply(json.dumps({"v": raw_value}), schema=schema)


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ('{"satisfied": false}', "'next' is a required property"),
        ('{"satisfied": "not yet", "next": null}', "satisfied: .*boolean"),
        (build_ledger_json("nobody"), r"next.agent: .*\['weather', 'Data_Analyst', 'Writer'\]"),
        (build_ledger_json("x" * 99_999), "next.agent: .*is not one of"),
        (f"{FINAL_LEDGER} {build_ledger_json('Writer')}", "several"),
        ('{"satisfied": false, "satisfied": true, "next": null}', "duplicate key 'satisfied'"),
        ('{"example": ' + FINAL_LEDGER + ", oops", "broken"),
        ('{"satisfied": NaN}', "finite"),
        ('{"a":' * 99_999, "deeply"),
    ],
    ids=range(9),
)
def test_an_invalid_reply_raises_a_short_message_for_the_model(text, expected_pattern):
    with pytest.raises(ValueError, match=expected_pattern) as raised:
        parse_reply(text)
    assert not isinstance(raised.value, NotJsonError)
    assert len(str(raised.value)) < 300


@given(st.text(), st.sampled_from(["{}", "```json\n{}\n```", "Here: {} Bye."]))
def test_strings_in_a_valid_reply_are_unchanged(reason, template):
    ledger = {"satisfied": True, "next": None, "reason": reason}
    assert parse_reply(template.format(json.dumps(ledger))) == ledger


@given(
    st.lists(st.sampled_from([*'{}[]":,\\ `', FINAL_LEDGER, '"next"', '"satisfied"', "1", "null"]))
)
def test_any_text_returns_valid_json_or_raises_with_a_message(fragments):
    try:
        output_json = parse_structured_output("".join(fragments), LEDGER_SCHEMA, whole_only=False)
    except ValueError as error:
        assert str(error)
    else:
        SampleLedger.model_validate_json(output_json, strict=True)


def parse_value(value, value_schema, **root_keywords):
    schema = {"type": "object", "properties": {"v": value_schema}, **root_keywords}
    return parse_arguments(json.dumps({"v": value}), json.dumps(schema))["v"]


@pytest.mark.parametrize(
    ("text", "enum_value"),
    [
        *[("O", "O-"), ("O-", "O"), ("1", "-1"), ("-1", "1"), ("Role: -1", "1"), ("12", "1-2")],
        *[("A", "A*"), ("5'", '5"'), ("5!", "5"), ("id", "_id"), ("media", "@media")],
        *[("UTC 1", "UTC-1"), ("force", "--force"), ("no table", "notable"), ("1 2", "12")],
        *[("1m", "1M"), ("Mb", "MB"), ("mHz", "MHz"), ("Masse", "Maße"), ("", "-")],
    ],
)
def test_a_value_with_another_meaning_is_not_coerced_to_an_enum_value(text, enum_value):
    with pytest.raises(ValueError, match="is not one of"):
        parse_value(text, {"enum": [enum_value, "other"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [("**O-**", "O-"), (" 'O+'", "O+"), ("web-surfer", "WebSurfer"), ("websurfer.", "WebSurfer")],
)
def test_formatting_is_removed_but_signs_are_kept(text, expected):
    assert parse_value(text, {"enum": ["O-", "O+", "WebSurfer"]}) == expected


@pytest.mark.parametrize(
    ("enum_value", "texts"),
    [
        ("qa", ["QA", "**Qa**"]),
        ("PM", ["pm"]),
        ("no", ["No", "NO."]),
        ("iOS", ["ios"]),
        ("QALead", ["QA Lead", "qa_lead", "qalead"]),
        ("agent1", ["Agent 1", "agent_1", "agent1.", "Agent-1"]),
        ("worker-2", ["Worker 2", "worker_2", "worker2"]),
        ("data-analyst", ["data\\-analyst", "__data analyst__", "Data - Analyst"]),
        ("Writer", ["- Role: Writer", "### Role: Writer", "**Role: Writer**", "'Writer'!!"]),
    ],
)
def test_a_role_name_is_matched_despite_case_separators_and_markup(enum_value, texts):
    for text in texts:
        assert parse_value(text, {"enum": [enum_value, "other"]}) == enum_value


@pytest.mark.parametrize(
    ("text", "json_type"), [("1.000", "integer"), ("12345678901234567.5", "number")]
)
def test_a_number_is_not_coerced_if_its_value_could_change(text, json_type):
    with pytest.raises(ValueError, match="is not of type"):
        parse_value(text, {"type": json_type})


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (None, {}),
        (None, {"enum": ["a", None]}),
        (None, {"$ref": "#/definitions/Owner"}),
        ("12", {"anyOf": [{"type": "integer"}, {"minLength": 1}]}),
        (["1", 2], {"prefixItems": [{"type": "string"}], "items": {"type": "integer"}}),
    ],
)
def test_coercing_one_property_leaves_a_valid_one_unchanged(value, schema):
    object_schema = {"type": "object", "properties": {"count": {"type": "integer"}, "v": schema}}
    definitions = {"Owner": {"type": ["string", "null"]}}
    arguments = parse_value({"count": "1", "v": value}, object_schema, definitions=definitions)
    assert arguments == {"count": 1, "v": value}


def test_a_backslash_that_may_be_part_of_a_value_is_not_removed():
    with pytest.raises(ValueError, match="escape"):
        parse_reply(r'{"glob": "a\*"}', schema="{}")
    with pytest.raises(ValueError, match="escape"):
        parse_arguments(r'{"like": "a\_b"}', "{}")


@pytest.mark.parametrize(
    ("pattern", "valid_text", "invalid_text"),
    [
        (r"^\p{L}+$", "Zoë会计", "a1"),
        (r"^(?!x)(?<word>\p{Script=Han})\k<word>$", "会会", "会计"),
        (r"^\u{1F600}[^]$", "😀\n", "a\n"),
        (r"^\p{Han}\-\pL$", "会-a", "a-a"),
        (r"^(?P<word>\w+)\Z", "会计", "a b"),
    ],
)
def test_ecma_rust_and_python_patterns_are_enforced(pattern, valid_text, invalid_text):
    schema = json.dumps(
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"?": {"pattern": pattern}, "#": {"$ref": "#"}},
            "patternProperties": {pattern: {"type": "array"}},
            "additionalProperties": False,
        }
    )
    valid_reply = {"#": {"?": valid_text, valid_text: []}}
    assert parse_reply(json.dumps(valid_reply), schema=schema) == valid_reply
    for invalid_reply in ({"?": invalid_text}, {invalid_text: []}, {valid_text: 1}):
        with pytest.raises(ValueError, match=r"does not match|not allowed|not of type"):
            parse_reply(json.dumps({"#": invalid_reply}), schema=schema)
