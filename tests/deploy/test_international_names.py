"""A deployment of teams and agents whose names are not ASCII."""

import contextlib
import re
import socket

import pytest

from coterie import Client
from coterie._internal.names import build_ascii_name
from tests.cli.cli_runner import CliRunner
from tests.deploy.compose_helpers import render_compose_file
from tests.support.helpers import wait_until, write_team
from tests.support.international_teams import (
    CHINESE,
    FRENCH,
    GRAPH_TEAM,
    HINDI,
    decompose_text,
    expect_graph_run,
    write_graph_team,
)


def test_compose_gives_each_agent_distinct_ascii_names(tmp_path):
    names = [CHINESE, "出纳", FRENCH, "Redactrice", HINDI, "é" * 40]
    agents = {name: {} for name in names}
    team_file = write_team(tmp_path, "ü" * 40, agents=agents, pattern={"kind": "graph"})
    compose_file = render_compose_file(team_file, output_directory=tmp_path / "out")
    services = {
        service["command"][2]: (service_name, service["environment"]["OPENAI_API_KEY"])
        for service_name, service in compose_file["services"].items()
        if service.get("command", [""])[0] == "agent"
    }
    assert list(services) == names
    for service_name, api_key in services.values():
        assert re.fullmatch("[a-z0-9-]{1,63}", service_name)
        assert re.fullmatch(r"\$\{[A-Z0-9_]+:-\$\{OPENAI_API_KEY:-\}\}", api_key)
    assert all(name.isascii() for name in (*compose_file["networks"], *compose_file["volumes"]))


@pytest.mark.faults
def test_separate_services_authenticate_each_other_over_tls(tmp_path, model):
    team_file = write_graph_team(tmp_path)
    with contextlib.ExitStack() as open_sockets:
        listeners = [
            open_sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)
        ]
        address, *agent_addresses = (f"127.0.0.1:{each.getsockname()[1]}" for each in listeners)

    def build_environ(service):
        return dict.fromkeys(("COTERIE_KEYS", "COTERIE_TLS"), str(tmp_path / "keys" / service))

    with contextlib.closing(CliRunner(tmp_path, model)) as coterie:
        coterie("keys", team_file)
        options = [f"--grpc={address}", "--http="]
        for name, agent_address in zip((CHINESE, FRENCH), agent_addresses, strict=True):
            environ = build_environ(f"{build_ascii_name(GRAPH_TEAM)}-{build_ascii_name(name)}")
            arguments = [team_file, decompose_text(name), f"--grpc={agent_address}"]
            coterie.start("agent", *arguments, environ=environ)
            options.append(decompose_text(f"--agent={GRAPH_TEAM}/{name}={agent_address}"))
        coterie.start("orchestrator", team_file, *options, environ=build_environ("orchestrator"))
        expected_answer, client_keys = expect_graph_run(model), tmp_path / "keys" / "client"
        with Client(address, (client_keys / "token").read_text(), tls=str(client_keys)) as client:
            wait_until(lambda: is_listening(address))
            assert client.run(GRAPH_TEAM, "Count").answer == expected_answer


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0
