"""The documented steps from `coterie init` to a custom team, run as written."""

import json
import re
import runpy
import shlex
import socket

import pytest

from coterie.cli.app import app
from coterie.client import Client
from coterie.team import Agent, Team, load_team
from coterie.testing import Call
from tests.cli.cli_runner import wait_for_exit
from tests.support.doc_examples import DOCS_DIRECTORY, load_documented_team, read_examples
from tests.support.helpers import wait_until

pytestmark = pytest.mark.faults


def read_commands(page, example_index):
    return [shlex.split(line) for line in read_examples(page, "sh")[example_index].splitlines()]


def test_init_creates_a_team_that_takes_a_custom_tool(coterie, model):
    (_, *init_arguments), (_, team_directory) = read_commands("tools.md", 0)
    coterie(*init_arguments)
    coterie.directory /= team_directory
    with (coterie.directory / "shop_tools.py").open("a") as module:
        module.write("\n\n".join(read_examples("tools.md", "python")))
    team_file = coterie.directory / "team.yaml"
    price_entry, order_entry = read_examples("tools.md", "yaml")
    team_file.write_text(
        team_file.read_text().replace("      - shop_tools:order\n", price_entry + order_entry)
    )
    assert load_team(team_file).agents["clerk"].tools[-1].config == {"supplier": "Acme"}
    assert "already has team.yaml" in coterie.expect_error("init", status=1)

    model.expect("three mugs", reply=Call("price", item="mug", quantity=3))
    model.expect("13.5", reply="13.50 euros.")
    check_output, run_output = (
        coterie(*command[1:])[0] for command in read_commands("tools.md", 1)
    )
    assert "price" in check_output and run_output == "13.50 euros.\n"
    tidy = runpy.run_path(coterie.directory / "shop_tools.py")["tidy"]
    assert tidy({"text": " a  b"}) == {"text": "a b"}


def test_the_documented_team_runs_with_each_service_started_separately(coterie, model):
    team = load_documented_team("teams.md", coterie.directory)
    (coterie.directory / ".env").write_text("SOLVER_KEY=the-solvers-own-key\n")
    sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in ("", *team.agents)}
    addresses = {
        name: f"127.0.0.1:{server_socket.getsockname()[1]}"
        for name, server_socket in sockets.items()
    }
    for server_socket in sockets.values():
        server_socket.close()
    agent_options = [f"--agent=sums/{name}={addresses[name]}" for name in team.agents]
    services = [
        coterie.start("orchestrator", team.path, "--grpc", addresses[""], "--http=", *agent_options)
    ]
    services += (
        coterie.start("agent", team.path, name, "--grpc", addresses[name]) for name in team.agents
    )
    server_address_file = coterie.directory / "home/server"
    wait_until(lambda: server_address_file.exists() and server_address_file.read_text(), 60)

    model.expect("6 * 7", reply="42")
    with Client(addresses[""], (coterie.directory / "home/token").read_text()) as client:
        run = client.run("sums", "6 * 7")
    assert json.loads(run.outputs["record"])["echo"] == {"result": "42"}
    assert model.requests[0].headers["Authorization"] == "Bearer the-solvers-own-key"
    for service in services:
        service.terminate()
        wait_for_exit(service, 0)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("cli.md", [command.name for command in app.registered_commands]),
        ("teams.md", {*Team.model_fields, *Agent.model_fields} - {*Team.internal_fields}),
    ],
)
def test_the_docs_list_every_command_and_team_field(page, names):
    rows = re.findall(r"^\|[^|]*", (DOCS_DIRECTORY / page).read_text(), re.M)
    assert set(names) <= set(re.findall(r"`([\w-]+)", "".join(rows)))
