"""CORS and Host checks."""

import pytest

from tests.support.http_client import expect_error, expect_json

ALLOWED_ORIGIN = "https://app.example.com"


@pytest.fixture(scope="module")
def stack(launch_http_server, office_team):
    return launch_http_server(
        office_team, COTERIE_ALLOWED_ORIGINS="HTTPS://App.example.com:443/, http://b.test:81"
    )


@pytest.mark.parametrize(
    "origin", ["https://evil.test", "null", "http://127.0.0.1:1", f"{ALLOWED_ORIGIN}.evil.test"]
)
@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
def test_other_origins_are_rejected(http, method, origin):
    response = http.request(method, "/v1/runs", headers={"Origin": origin})
    assert "COTERIE_ALLOWED_ORIGINS" in expect_error(response, 403)
    assert "Access-Control-Allow-Origin" not in response.headers


def test_the_same_origin_and_listed_origins_are_allowed(http, stack):
    expect_json(http.get("/v1/runs", headers={"Origin": f"http://{stack.http_address}"}))
    anonymous_headers = {"Origin": ALLOWED_ORIGIN, "Authorization": ""}
    preflight = http.options("/v1/runs", headers=anonymous_headers)
    assert preflight.status_code == 204
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    for response in (preflight, http.get("/v1/runs", headers=anonymous_headers)):
        assert response.headers["Access-Control-Allow-Origin"] == ALLOWED_ORIGIN


@pytest.mark.parametrize("host", ["evil.test:7411", "localhost.evil.test", "127.0.0.1.evil.test"])
def test_an_unlisted_host_name_is_rejected(http, host):
    for path in ("/", "/v1/runs"):
        headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        message = expect_error(http.get(path, headers=headers), 403)
        assert f"host {host.partition(':')[0]!r} is not allowed" in message


@pytest.mark.parametrize("host", ["LocalHost:1", "a.localhost", "[::1]:7411", "app.example.com"])
def test_local_and_listed_host_names_are_served(http, host):
    expect_json(http.get("/v1/runs", headers={"Host": host}))
