import datetime
import ipaddress
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as AiohttpServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from coterie.testing import HttpError
from coterie.v1 import run_pb2

PRINCIPAL = {"tenant_id": "tenant", "client_id": "app"}


def write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=token-service")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key_pem = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private_key_pem)


@pytest.fixture
async def azure_environ(tmp_path):
    """Environment variables that point to a fake Microsoft Entra token service."""
    token_lifetimes = [("first-token", 0), ("second-token", 3600)]

    async def issue_token(request):
        form = await request.post()
        assert form["scope"] == "https://cognitiveservices.azure.com/.default"
        if form["client_secret"] != "right":
            body = {"error": "invalid_client", "error_description": f"Bad: {form['client_secret']}"}
            return web.json_response(body, status=401)
        token, seconds = token_lifetimes.pop(0)
        return web.json_response({"access_token": token, "expires_in": seconds})

    write_certificate(certificate := tmp_path / "token-service.pem")
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate)
    app = web.Application()
    app.router.add_post("/tenant/oauth2/v2.0/token", issue_token)
    token_server = AiohttpServer(app)
    await token_server.start_server(ssl=ssl_context)
    yield {
        "AZURE_AUTHORITY_HOST": f"https://127.0.0.1:{token_server.port}",
        "AZURE_CLIENT_SECRET": "right",
        "SSL_CERT_FILE": str(certificate),
    }
    await token_server.close()


async def test_a_token_is_refreshed_when_it_expires_and_is_redacted(
    server, azure_environ, create_client
):
    server.expect(reply="ok", times=2)
    server.expect(reply=HttpError(403, "second-token has no role"))
    client = create_client(azure_environ, azure=PRINCIPAL)
    await client.send_prompt()
    await client.send_prompt()
    assert "second-token" not in (await client.get_failure()).message
    authorization_headers = [request.headers["Authorization"] for request in server.requests]
    assert authorization_headers == [
        "Bearer first-token",
        "Bearer second-token",
        "Bearer second-token",
    ]
    assert client.endpoint.get_access_tokens() == ["first-token", "second-token"]


async def test_the_error_for_a_rejected_principal_names_its_secret(azure_environ, create_client):
    client = create_client(azure_environ | {"AZURE_CLIENT_SECRET": "hunter2"}, azure=PRINCIPAL)
    failure = await client.get_failure()
    assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_REFUSED, False)
    assert "AZURE_CLIENT_SECRET" in failure.message
    assert "hunter2" not in failure.message


async def test_an_endpoint_with_an_untrusted_certificate_is_not_retried(
    azure_environ, create_client
):
    failure = await create_client(base_url=azure_environ["AZURE_AUTHORITY_HOST"]).get_failure()
    assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_REFUSED, False)
    assert "SSL_CERT_FILE" in failure.message
