import pytest

from tests.support.http_client import expect_json
from tests.support.http_fixtures import http, launch_http_server, office_team, stack

__all__ = ["http", "launch_http_server", "office_team", "stack"]


@pytest.fixture(scope="module")
def openapi_document(http):
    return expect_json(http.get("/openapi.json", headers={"Authorization": ""}))
