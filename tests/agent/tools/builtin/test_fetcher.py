import gzip
import itertools
import threading
import tracemalloc

import aiohttp
import pytest

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.fetcher import data_fetcher, http_get, parse_config
from tests.support.fake_services import FakeResponse, FakeSite


@pytest.mark.parametrize("entry", ["http://wiki", "*.internal", "wiki:port", ""])
def test_config_validation_rejects_an_invalid_allowed_host(entry):
    with pytest.raises(ToolError, match="allow_hosts"):
        parse_config(ToolContext(config={"allow_hosts": [entry]}))


@pytest.fixture
def site():
    with FakeSite({"/": FakeResponse("héllo", headers={"X-Kind": "greeting"})}) as site:
        yield site


def build_context_allowing(site, **config):
    return ToolContext(config={"allow_hosts": [f"127.0.0.1:{site.port}"], **config})


async def fetch_response(site, response, **config):
    site.routes["/page"] = response
    return await http_get({"url": f"{site.url}/page"}, build_context_allowing(site, **config))


def build_redirect(location, **headers):
    return FakeResponse(status=302, headers={"Location": location, **headers})


async def test_a_redirect_is_followed_without_cookies_or_a_proxy(site, monkeypatch):
    with FakeSite() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        site.routes["/in"] = build_redirect("/", **{"Set-Cookie": "a=1"})
        context = ToolContext(config={"allow_hosts": ["localhost"]})
        page = await http_get({"url": f"http://localhost:{site.port}/in"}, context)
    assert page.pop("headers")["x-kind"] == "greeting"
    assert page == {"status": 200, "length": 6, "body": "héllo"}
    assert [request.headers["Cookie"] for request in site.requests] == [None, None]
    assert not proxy.requests


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
)
async def test_loopback_is_rejected_in_any_notation_regardless_of_params(site, host):
    context = ToolContext(params={"allow_hosts": [host]})
    with pytest.raises(ToolError, match="not a public address"):
        await http_get({"url": f"http://{host}:{site.port}/"}, context)
    assert not site.requests


async def test_each_redirect_target_is_validated(site):
    with FakeSite() as other_site, pytest.raises(ToolError, match="not a public address"):
        await fetch_response(site, build_redirect(other_site.url))
    assert not other_site.requests


async def test_a_host_name_is_resolved_once(site, monkeypatch):
    resolve, resolved_hosts = aiohttp.ThreadedResolver.resolve, []

    async def record_resolve(resolver, host, port, family):
        resolved_hosts.append(host)
        return await resolve(resolver, host, port, family)

    monkeypatch.setattr(aiohttp.ThreadedResolver, "resolve", record_resolve)
    context = ToolContext(config={"allow_hosts": ["localhost"]})
    assert await data_fetcher(f"http://localhost:{site.port}/", context) == "héllo"
    assert resolved_hosts == ["localhost"]


@pytest.mark.parametrize(
    "url", ["ftp://127.0.0.1:{}/", "http://a:b@127.0.0.1:{}/", "127.0.0.1:{}", "http://[:{}", ""]
)
async def test_only_http_urls_without_credentials_are_fetched(site, url):
    with pytest.raises(ToolError, match="URL"):
        await data_fetcher(url.format(site.port), build_context_allowing(site))
    assert not site.requests


async def test_redirect_loops_and_infinite_bodies_hit_their_limits(site):
    with pytest.raises(ToolError, match="redirects more than 5"):
        await fetch_response(site, build_redirect("/page"))
    with pytest.raises(ToolError, match="limit of 5000 bytes"):
        await fetch_response(site, FakeResponse(itertools.repeat(b"x" * 100)), max_bytes=5000)


async def test_compression_does_not_bypass_the_size_limit(site):
    compressed = gzip.compress(bytes(40_000_000))
    tracemalloc.start()
    with pytest.raises(ToolError, match="larger than"):
        await fetch_response(site, FakeResponse(compressed, headers={"Content-Encoding": "gzip"}))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10_000_000


async def test_the_timeout_covers_a_slowly_streamed_body(site):
    done = threading.Event()
    with pytest.raises(ToolError, match=r"within 0\.2 s") as raised:
        await fetch_response(
            site, FakeResponse(iter(lambda: done.wait(0.02) or b"x", True)), timeout=0.2
        )
    done.set()
    assert raised.value.retryable


async def test_a_truncated_response_is_an_error(site):
    with pytest.raises(ToolError, match="failed"):
        await fetch_response(site, FakeResponse("half", headers={"Content-Length": 99}))


@pytest.mark.parametrize(("parameters", "body"), [("; charset=latin-1", "é"), ("", "\ufffd")])
async def test_the_body_is_decoded_with_its_charset_or_as_utf8(site, parameters, body):
    headers = {"Content-Type": f"text/plain{parameters}"}
    assert (await fetch_response(site, FakeResponse(b"\xe9", headers=headers)))["body"] == body


@pytest.mark.parametrize("charset", ["nonsense", "hex", "idna"])
async def test_an_unsupported_charset_is_an_error_that_names_it(site, charset):
    headers = {"Content-Type": f"text/plain; charset={charset}"}
    with pytest.raises(ToolError, match=f"unsupported charset '{charset}'"):
        await fetch_response(site, FakeResponse(b"\xe9", headers=headers))


async def test_an_error_status_is_returned_by_the_handler_and_raised_by_the_tool(site):
    assert (await fetch_response(site, FakeResponse("gone", 410)))["status"] == 410
    with pytest.raises(ToolError, match="HTTP 410"):
        await data_fetcher(f"{site.url}/page", build_context_allowing(site))


async def test_the_tool_returns_a_page_as_truncated_plain_text(site):
    page = "<style>p{}</style><!-- x --><p>Fish &amp; chips</p>" + "<b>more</b>" * 5000
    site.routes["/"] = FakeResponse(page, headers={"Content-Type": "text/html"})
    text = await data_fetcher(site.url, build_context_allowing(site))
    assert text.startswith("Fish & chips more")
    assert text[8000:] == " [cut short, from 25012 characters]"
