"""Fixtures that the tests of the HTTP transport and of the console import in their conftest.py."""

import pytest

from tests.support.http_client import HttpApiClient
from tests.support.office_team import write_office_team


@pytest.fixture(scope="module")
def office_team(tmp_path_factory):
    return write_office_team(tmp_path_factory.mktemp("office"))


@pytest.fixture(scope="module")
def launch_http_server(launch):
    def start_stack(*teams, **environ):
        return launch(*teams, environ=environ, http="127.0.0.1:0", server_mode=True)

    return start_stack


@pytest.fixture(scope="module")
def stack(launch_http_server, office_team):
    return launch_http_server(office_team)


@pytest.fixture(scope="module")
def http(stack):
    with HttpApiClient(stack) as client:
        yield client
