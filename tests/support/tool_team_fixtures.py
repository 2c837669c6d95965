"""Fixtures that serve a `ToolTeam`, for a conftest.py to import."""

import pytest

from tests.support.tool_team import ToolTeam


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    return ToolTeam(tmp_path_factory.mktemp("desk"))


@pytest.fixture(scope="module")
def stack(launch, tool_team):
    return launch(tool_team.team_file, server_mode=True)


@pytest.fixture(scope="module")
def client(stack):
    return stack.client()
