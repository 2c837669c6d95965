"""Real clients' errors are classified by whether the server may have acted on the request."""

import asyncio
import socket
import struct
import threading
import urllib.request

import aiohttp
import httpx2
import pytest

from coterie.tools import ToolError
from coterie_agent.tools.errors import is_connection_loss

RESPONSES = {
    "closed": (b"", True),
    "reset": (None, True),
    "partial": (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", True),
    "gateway": (b"HTTP/1.1 504 Gateway\r\nContent-Length: 0\r\n\r\n", True),
    "rejected": (b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n", False),
}


async def post_with_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url) as reply:
        await reply.read()


CLIENTS = {
    "urllib": lambda url: (
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"").read()
    ),
    "httpx": lambda url: httpx2.post(url, trust_env=False).raise_for_status(),
    "aiohttp": lambda url: asyncio.run(post_with_aiohttp(url)),
}


def respond_once(server, response):
    with server.accept()[0] as connection:
        connection.recv(65536)
        if response is None:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            connection.sendall(response)


def capture_error(client_name, port):
    with pytest.raises(Exception) as raised:
        CLIENTS[client_name](f"http://127.0.0.1:{port}/")
    return raised.value


@pytest.mark.parametrize("client_name", CLIENTS)
@pytest.mark.parametrize("response_name", RESPONSES)
def test_a_response_that_is_missing_or_from_a_gateway_is_a_loss(client_name, response_name):
    response, expected = RESPONSES[response_name]
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=respond_once, args=(server, response), daemon=True).start()
        error = capture_error(client_name, server.getsockname()[1])
    assert is_connection_loss(error) == expected
    assert is_connection_loss(ExceptionGroup("tasks", [ValueError(), error])) == expected


@pytest.mark.parametrize("client_name", CLIENTS)
def test_a_refused_connection_is_not_a_loss(client_name):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        assert not is_connection_loss(
            capture_error(client_name, unlistened_socket.getsockname()[1])
        )


@pytest.mark.parametrize(("wrapper", "expected"), [(RuntimeError, True), (ToolError, False)])
def test_only_a_tool_error_overrides_its_cause(wrapper, expected):
    error = wrapper("the payment failed")
    error.__cause__ = BrokenPipeError()
    assert is_connection_loss(error) == expected


def test_a_refused_reconnection_does_not_hide_an_earlier_loss():
    error = ConnectionRefusedError()
    error.__context__ = ConnectionResetError()
    assert is_connection_loss(error)
