import socket
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as AiohttpServer

from coterie.errors import InvalidInput
from coterie.testing import Held
from coterie.v1 import run_pb2
from coterie_agent.models import ModelError
from tests.agent.models.sample_data import for_each_api
from tests.agent.models.test_azure_tokens import write_certificate


@pytest.mark.parametrize(
    ("config", "environ", "expected_text"),
    [
        ({"name": "m"}, {"OPENAI_BASE_URL": "", "OPENAI_API_KEY": ""}, "OPENAI_API_KEY"),
        ({"api_key_secret": "MY_KEY"}, {}, "MY_KEY"),
        ({}, {"OPENAI_API_KEY": "hunter2\nX: y"}, "OPENAI_API_KEY contains .* at index 7"),
        ({}, {"OPENAI_BASE_URL": "localhost:11434"}, "http"),
        ({}, {"OPENAI_BASE_URL": "http://me:hunter2@localhost/v1"}, "password"),
        ({}, {"OPENAI_BASE_URL": "http://localhost:99999"}, "URL"),
        ({}, {"OPENAI_API_KEY": "${ROUTER_KEY}"}, "literal ..ROUTER_KEY"),
        ({"provider": "olama"}, {}, "ollama"),
        ({"extra_body": {"stream": False}}, {}, "stream"),
    ],
)
async def test_errors_name_invalid_settings_without_their_values(
    create_client, config, environ, expected_text
):
    with pytest.raises(InvalidInput, match=expected_text) as raised:
        create_client(environ, **config)
    assert "hunter2" not in str(raised.value)


async def test_only_the_named_key_is_sent(server, create_client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "someone-elses")
    server.always(reply="ok")
    await create_client({"MY_KEY": " mine\r\n"}, api_key_secret="MY_KEY").send_prompt()
    url = server.url + "/chat/completions/"
    await create_client({"OPENAI_API_KEY": ""}, base_url=url).send_prompt()
    headers = [request.headers.get("Authorization") for request in server.requests]
    assert headers == ["Bearer mine", None]


async def test_account_ids_go_only_to_the_default_endpoint(server, create_client, monkeypatch):
    account = {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj-1"}
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    server.always(reply="ok")
    await create_client(account).send_prompt()
    await create_client(account | {"OPENAI_BASE_URL": ""}, base_url=server.url).send_prompt()
    assert [
        (request.headers.get("OpenAI-Organization"), request.headers.get("OpenAI-Project"))
        for request in server.requests
    ] == [("org-1", "proj-1"), (None, None)]


@for_each_api
async def test_headers_are_sent_and_can_replace_the_key(server, create_client):
    server.always(reply="ok")
    await create_client(headers={"x-team": "a", "authorization": "Basic b"}).send_prompt()
    other_origin = {"OPENAI_BASE_URL": "", "ANTHROPIC_BASE_URL": ""}
    await create_client(other_origin, base_url=server.url).send_prompt()
    custom_headers, keyless_headers = (request.headers for request in server.requests)
    assert (custom_headers["X-Team"], custom_headers.getall("Authorization")) == ("a", ["Basic b"])
    assert not {"authorization", "x-api-key"} & set(map(str.lower, keyless_headers))


@for_each_api
@pytest.mark.parametrize("proxy", ["http://127.0.0.1:1", "socks5://127.0.0.1:1"])
async def test_a_model_on_loopback_is_not_proxied(server, create_client, monkeypatch, proxy):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("all_proxy", proxy)
    server.expect(reply="ok")
    assert (await create_client().get_reply()).text == "ok"


@for_each_api
async def test_a_remote_model_is_reached_through_the_proxy(server, create_client, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    server.expect(reply="ok")
    await create_client(base_url="http://model.invalid/v1").send_prompt()
    assert server.requests[0].headers["Host"] == "model.invalid"
    monkeypatch.setenv("http_proxy", "socks5://127.0.0.1:1")
    with pytest.raises(InvalidInput, match="HTTP_PROXY is a socks5 proxy"):
        create_client(base_url="http://model.invalid/v1")


@for_each_api
async def test_the_error_for_an_unreachable_endpoint_names_its_url(create_client):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1"
        client = create_client(base_url=url, timeout_seconds=2)
        failure = await client.get_failure()
        assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_MODEL_UNAVAILABLE, True)
        assert f"{url} cannot be reached" in failure.message
        with pytest.raises(ModelError, match="cannot be reached"):
            await client.probe_endpoint()


@pytest.mark.parametrize("initial_text", ["", "Once upon"])
@for_each_api
async def test_a_read_timeout_ends_the_attempt(server, create_client, initial_text):
    server.always(reply=Held(first=initial_text))
    failure = await create_client(timeout_seconds=0.3).get_failure()
    assert failure.retryable
    assert "timeout_seconds" in failure.message


async def test_a_probe_without_a_key_does_not_trust_a_public_model_list(
    create_client, tmp_path, monkeypatch
):
    async def list_models(_):
        return web.json_response({"data": [{"id": "scripted"}]})

    async def reject_request(_):
        return web.json_response({"error": "No key"}, status=401)

    write_certificate(certificate := tmp_path / "server.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate)
    app = web.Application()
    app.add_routes([web.get("/models", list_models), web.post("/chat/completions", reject_request)])
    site = AiohttpServer(app)
    await site.start_server(ssl=ssl_context)
    with pytest.raises(ModelError, match="add `api_key_secret: OPENAI_API_KEY`"):
        await create_client(base_url=f"https://127.0.0.1:{site.port}").probe_endpoint()
    await site.close()
