import contextlib

import pytest

from tests.cli.cli_runner import CliRunner


@pytest.fixture
def coterie(tmp_path, model):
    """A runner with no server, so each command starts a temporary one."""
    with contextlib.closing(CliRunner(tmp_path, model)) as runner:
        yield runner
