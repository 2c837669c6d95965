"""Invalid HTTP requests, and the errors that they return."""

import socket

import pytest

from coterie._internal import limits
from tests.support.http_client import expect_error


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'{"team": ', "the request body: Expecting value"),
        (b"team=office", "the request body: Expecting value"),
        (b'{"task": "\xff"}', "utf-8"),
        (b'{"task": "\\ud800"}', "surrogates"),
        (b"[]", "the request body must be a JSON object"),
        (b"[" * 100_000, "nests deeper"),
        (b'{"team": "a", "team": "b"}', "duplicate key 'team'"),
        (b'{"afterRun": "a", "after_run": "b"}', "after_run is set twice"),
        (b'{"tsak": "a"}', "did you mean 'task'?"),
        (b'{"task": 3}', "task must be a string; got 3"),
        (b'{"wait": "yes"}', "wait must be true or false"),
        (b'{"limits": []}', "limits must be a JSON object"),
        (b'{"limits": {"turns": true}}', "limits.turns must be a 32-bit integer; got true"),
        (
            b'{"limits": {"turns": 1e12}}',
            "limits.turns must be a 32-bit integer; got 1000000000000",
        ),
        (b'{"limits": {"cost": NaN}}', "not a finite number"),
        (b"", "team is required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_body_is_rejected_with_the_cause(http, content, expected_message):
    assert expected_message in expect_error(http.post("/v1/runs", content=content), 400)


def test_invalid_queries_paths_and_methods_are_rejected(http):
    assert "RUN_STATE_FAILED" in expect_error(http.get("/v1/runs?state=failed"), 400)
    assert "RUN_STATE_FAILED" in expect_error(http.get("/v1/runs?state=99"), 400)
    assert "did you mean 'pageSize'" in expect_error(http.get("/v1/runs?pagesize=1"), 400)
    assert "/docs" in expect_error(http.get("/v1/nothing"), 404)
    for path in ("/static/", "/static/..%2fserver.py", "/static/nothing.js", "/static/a%00"):
        assert http.get(path).status_code == 404, path
    response = http.put("/v1/runs")
    assert "method PUT is not allowed" in expect_error(response, 405)
    assert response.headers["Allow"] == "GET, HEAD, POST"
    invalid_gzip_response = http.post(
        "/v1/runs", content=b"{}", headers={"Content-Encoding": "gzip"}
    )
    assert invalid_gzip_response.status_code == 400


def test_a_large_body_is_rejected_before_it_is_sent(stack):
    host, _, port = stack.http_address.rpartition(":")
    headers = f"Host: {host}\r\nAuthorization: Bearer {stack.token}\r\nContent-Length: {2**40}"
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(f"POST /v1/runs HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_large_body_without_content_length_is_rejected(http):
    chunks = [b" " * limits.MIB] * (limits.MAX_DOCUMENT_BYTES // limits.MIB + 1)
    assert "16 MiB" in expect_error(http.post("/v1/runs", content=iter(chunks)), 413)
