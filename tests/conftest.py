"""Fixtures that start real processes, with a temporary data directory, against a scripted model."""

import contextlib
import os

import pytest
from hypothesis import settings

from coterie.launcher import Stack
from coterie.testing import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """No test can reach a real model, server or data directory by accident."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("OPENAI_", "ANTHROPIC_", "COTERIE_", "OTEL_", "SERPER_", "AZURE_")):
                patch.delenv(name)
        patch.setenv("COTERIE_HOME", str(tmp_path_factory.mktemp("unused-home")))
        yield


@pytest.fixture(scope="module")
def module_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(module_model):
    """The module's scripted model. The test fails on a call that is unexpected or missing."""
    yield module_model
    module_model.verify()


@pytest.fixture(scope="module")
def launch(module_model, tmp_path_factory):
    """`launch("solver", path, environ={...})` returns a Stack with module scope."""
    with contextlib.ExitStack() as stacks:

        def launch_stack(*teams, environ=None, **options):
            home = {"COTERIE_HOME": str(tmp_path_factory.mktemp("home"))}
            full_environ = {**os.environ, **home, **module_model.environ, **(environ or {})}
            return stacks.enter_context(Stack(teams, environ=full_environ, **options))

        yield launch_stack
