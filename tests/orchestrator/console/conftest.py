import pytest

from tests.orchestrator.console.console_page import ConsolePage, launch_chromium
from tests.support.http_fixtures import http, launch_http_server, office_team, stack

__all__ = ["http", "launch_http_server", "office_team", "stack"]


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, stack):
    """Fails the test on a JavaScript error, or on a request to any other server."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        console = ConsolePage(context.new_page(), stack)
        yield console
    assert console.errors == []
    assert [url for url in console.request_urls if not url.startswith(console.url)] == []
