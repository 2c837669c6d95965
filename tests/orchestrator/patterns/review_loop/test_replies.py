import json

import pytest
from pydantic import ValidationError

from coterie_agent.models.strict_schema import to_strict_schema
from coterie_orchestrator.patterns.review_loop.replies import ReviewVerdict


def test_the_schema_converts_to_strict_mode():
    strict_schema = to_strict_schema(json.dumps(ReviewVerdict.model_json_schema()))
    assert strict_schema["required"] == [*ReviewVerdict.model_fields]


@pytest.mark.parametrize(
    ("text", "approved"),
    [
        ("%APPR%", True),
        ("All met.\r\n  %APPR%  \r\n\r\n", True),
        ("Not approved", False),
        ("Approved", False),
        ("I cannot say %APPR%", False),
        ("%APPR%\nonce the tests pass", False),
        ("Fine.\n%APPR%.", False),
        ("Fine.\n%appr%", False),
    ],
)
def test_a_free_text_review_approves_only_by_its_last_line(text, approved):
    assert ReviewVerdict.from_text(text).approved is approved


def test_an_approval_that_lists_missing_items_is_invalid():
    assert ReviewVerdict(approved=True, missing=["None."]).missing == []
    with pytest.raises(ValidationError, match="change one of them"):
        ReviewVerdict(approved=True, missing=["Division"])
