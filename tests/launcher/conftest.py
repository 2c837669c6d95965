import contextlib

import pytest

from tests.cli.cli_runner import CliRunner
from tests.launcher.faulty_team import FaultyTeam


@pytest.fixture
def coterie(tmp_path, model):
    with contextlib.closing(CliRunner(tmp_path, model)) as runner:
        yield runner


@pytest.fixture(scope="module")
def faulty_team(tmp_path_factory):
    return FaultyTeam(tmp_path_factory.mktemp("faulty"))
