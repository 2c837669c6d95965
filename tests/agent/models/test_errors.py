import time
from email.utils import formatdate

import pytest

from coterie.testing import Chunks, HttpError
from coterie.v1 import run_pb2
from tests.agent.models.sample_data import for_each_api

REFUSED, UNAVAILABLE = run_pb2.FAILURE_KIND_REFUSED, run_pb2.FAILURE_KIND_MODEL_UNAVAILABLE
DASHSCOPE_THROTTLING = {
    "code": "insufficient_quota",
    "message": "You exceeded your current quota. See help.aliyun.com/error-code",
}
OPENROUTER_ERROR = {"message": "Provider returned error", "metadata": {"raw": "no such region"}}

pytestmark = for_each_api


@pytest.mark.parametrize(
    ("reply", "kind", "expected_text"),
    [
        (HttpError(401, "Incorrect key: sk-scripted-0123456789"), REFUSED, "_API_KEY"),
        (HttpError(400, [{"error": {"message": "API key not valid."}}]), REFUSED, "_API_KEY"),
        (HttpError(429, {"error": {"code": "insufficient_quota"}}), REFUSED, "credit"),
        (HttpError(404, {"error": "model not found"}), REFUSED, "COTERIE_MODEL"),
        (HttpError(307, "", {"Location": "/elsewhere"}), REFUSED, "base_url"),
        (Chunks(b"<html>Sign in</html>\n"), REFUSED, "base_url"),
        (
            HttpError(400, {"error": {"code": "content_filter"}}),
            run_pb2.FAILURE_KIND_CUT_OFF,
            "filter",
        ),
        (HttpError(429, "slow down"), UNAVAILABLE, "slow down"),
        (HttpError(429, {"error": DASHSCOPE_THROTTLING}), UNAVAILABLE, "429"),
        (HttpError(429, "Free allocated quota exceeded."), REFUSED, "credit"),
        (HttpError(400, "Your credit balance is too low"), REFUSED, "credit"),
        (HttpError(400, {"error": OPENROUTER_ERROR}), REFUSED, "no such region"),
        (HttpError(400, {"error": {"code": "tool_use_failed"}}), UNAVAILABLE, "400"),
        (HttpError(500, "context deadline exceeded (or context cancellation)"), UNAVAILABLE, "500"),
        (HttpError(429, "would exceed 8,000 output tokens per minute"), UNAVAILABLE, "429"),
        (HttpError(529, "Overloaded"), UNAVAILABLE, "Overloaded"),
        (Chunks({"type": "error", "error": {"type": "overloaded_error"}}), UNAVAILABLE, "500"),
        (Chunks({"type": "error", "error": {"type": "invalid_request_error"}}), REFUSED, "400"),
        (HttpError(503, "x" * 99_999), UNAVAILABLE, "503"),
    ],
)
async def test_an_error_is_classified_without_a_retry(
    server, create_client, reply, kind, expected_text
):
    server.expect(reply=reply)
    failure = await create_client().get_failure()
    assert (failure.kind, failure.retryable) == (kind, kind == UNAVAILABLE)
    assert expected_text in failure.message
    assert server.url in failure.message
    assert server.key not in failure.message
    assert len(failure.message) < 1000


@pytest.mark.parametrize(
    ("message", "headers", "seconds"),
    [
        ("", {"Retry-After": "2"}, 2),
        ("", {"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ("", {"Retry-After": "soon"}, 0),
        ("", {"Retry-After": "inf"}, 0),
        (
            "",
            {"Retry-After": formatdate(time.time() + 9000, usegmt=True)},
            pytest.approx(9000, 0.2),
        ),
        ("Please retry in 12.5s.", {}, 12.5),
    ],
    ids=range(6),
)
async def test_the_failure_carries_the_requested_retry_delay(
    server, create_client, message, headers, seconds
):
    server.expect(reply=HttpError(429, message, headers))
    assert (await create_client().get_failure()).retry_after_seconds == seconds
