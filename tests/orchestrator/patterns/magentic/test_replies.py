import json

import pytest
from pydantic import ValidationError

from coterie_agent.models.strict_schema import to_strict_schema
from coterie_agent.structured_output import parse_structured_output
from coterie_orchestrator.patterns.magentic.replies import Judgement, Ledger, build_reply_model

MEMBERS = ("weather", "Data_Analyst", "a-b", "a_b", "ab")
UNFINISHED = {"done": False, "progress": True, "looping": False}


def parse_judgement(member, **overrides):
    fields = UNFINISHED | {"assignments": [{"member": member, "task": "Go."}]} | overrides
    reply_model = build_reply_model(Judgement, MEMBERS)
    schema = json.dumps(reply_model.model_json_schema())
    return reply_model.model_validate_json(
        parse_structured_output(json.dumps(fields), schema, whole_only=False)
    )


@pytest.mark.parametrize(
    ("raw_name", "expected"),
    [("Weather ", "weather"), ("Role: Data\\_Analyst", "Data_Analyst"), ("ab", "ab")],
)
def test_a_name_is_matched_despite_its_formatting(raw_name, expected):
    assert parse_judgement(raw_name).assignments[0].member == expected


@pytest.mark.parametrize("raw_name", ["chef", "A B", "weather, ab", "", None])
def test_an_unknown_or_ambiguous_name_is_rejected_with_the_allowed_names(raw_name):
    with pytest.raises(ValueError, match="'weather', 'Data_Analyst'"):
        parse_judgement(raw_name)


def test_the_string_false_is_coerced_to_false():
    assert parse_judgement("weather", done="false").done is False


@pytest.mark.parametrize(
    ("reply_model", "fields"), [(Judgement, UNFINISHED), (Ledger, {"plan": ["Go."]})]
)
def test_unfinished_work_requires_an_assignment(reply_model, fields):
    with pytest.raises(ValidationError, match="assignments"):
        build_reply_model(reply_model, MEMBERS).model_validate(fields)


@pytest.mark.parametrize("base_model", [Ledger, Judgement])
def test_the_schema_converts_to_strict_mode(base_model):
    reply_model = build_reply_model(base_model, MEMBERS)
    assert to_strict_schema(json.dumps(reply_model.model_json_schema()))["required"] == [
        *reply_model.model_fields
    ]
