import pytest

from coterie.team import Model
from coterie.team.model_routes import list_model_routes
from coterie.testing import ScriptedModel
from coterie_agent.models import ModelClient, ModelError, ModelRequest


@pytest.fixture(scope="module")
def running_server():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.models = [running_server.name]
    yield running_server
    running_server.verify()


class RecordingModelClient(ModelClient):
    """Records the text deltas of its latest call in `deltas`."""

    async def send_prompt(self, prompt="hi", **request_fields):
        self.deltas = []
        request = ModelRequest(prompt=prompt, **request_fields)
        return await self.create_completion(request, self.deltas.append)

    async def get_reply(self, prompt="hi", **request_fields):
        return (await self.send_prompt(prompt, **request_fields)).reply

    async def get_failure(self, prompt="hi", **request_fields):
        with pytest.raises(ModelError) as raised:
            await self.send_prompt(prompt, **request_fields)
        return raised.value.failure


@pytest.fixture
def api():
    """Inferred, unless a test is marked with `for_each_api`."""


@pytest.fixture
async def create_client(server, api):
    """A factory for clients of the scripted server. It takes a team file's `model` fields."""
    clients = []

    def create_client(environ=None, **config):
        environ = server.environ | (environ or {})
        route = list_model_routes(Model(**{"api": api} | config), environ)[0]
        clients.append(RecordingModelClient(route, environ))
        return clients[-1]

    yield create_client
    for client in clients:
        await client.endpoint.close()
