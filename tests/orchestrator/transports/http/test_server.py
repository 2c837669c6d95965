"""The HTTP server's listen address, TLS settings and public routes."""

import ssl

import httpx2
import pytest

from coterie._internal.rpc import tls
from coterie.deploy import certificates
from coterie.errors import CoterieError
from tests.support.http_client import expect_json


def test_https_uses_the_certificate_of_grpc(launch_http_server, tmp_path):
    ca = certificates.generate_ca()
    (tmp_path / tls.CA_FILE).write_bytes(certificates.extract_certificate(ca))
    (tmp_path / tls.IDENTITY_FILE).write_bytes(certificates.issue_certificate(ca, ["127.0.0.1"]))
    stack = launch_http_server(COTERIE_TLS=str(tmp_path))
    ssl_context = ssl.create_default_context(cafile=tmp_path / tls.CA_FILE)
    with httpx2.Client(verify=ssl_context, trust_env=False) as client:
        assert client.get(f"https://{stack.http_address}/healthz").status_code == 200
        with pytest.raises(httpx2.TransportError):
            client.get(f"http://{stack.http_address}/healthz")


def test_plaintext_beyond_loopback_is_rejected(launch):
    with pytest.raises(CoterieError, match="needs TLS"):
        launch(http="0.0.0.0:0")


def test_an_invalid_allowed_origin_fails_startup(launch_http_server):
    with pytest.raises(CoterieError, match=r"'app\.example\.com' is not an origin"):
        launch_http_server(COTERIE_ALLOWED_ORIGINS="app.example.com")


def test_the_pages_and_the_health_route_need_no_token(http):
    anonymous_headers = {"Authorization": ""}
    assert expect_json(http.get("/healthz", headers=anonymous_headers)) == {"status": "ok"}
    for path, text in {"/": "static/js/app.js", "/docs": "Lists runs, newest first."}.items():
        response = http.get(path, headers=anonymous_headers)
        assert text in response.text
        assert (
            "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]
        )
