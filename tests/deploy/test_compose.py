"""The files that `coterie compose` generates."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from coterie._internal.shutdown import SIDE_EFFECT_GRACE_SECONDS
from coterie.deploy import keys
from coterie.deploy.compose import ComposeProject
from coterie.deploy.plan import DeploymentPlan
from coterie.errors import InvalidInput
from coterie.team import load_team
from tests.deploy.compose_helpers import render_compose_file, write_clerk_team

ROOT = Path(__file__).parents[2]
SHIPPED_TEAMS = ("solver", "delivery", "trip")


def test_the_shipped_files_match_the_generated_ones():
    generated_files = ComposeProject(
        [load_team(team) for team in SHIPPED_TEAMS], ROOT / "deploy"
    ).files
    stale_names = [
        name
        for name, data in generated_files.items()
        if (ROOT / "deploy" / name).read_bytes() != data
    ]
    assert not stale_names, f"run `coterie compose {' '.join(SHIPPED_TEAMS)}` at the root"


def test_services_are_restarted_after_any_exit_and_have_time_to_drain(tmp_path):
    services = render_compose_file("delivery", output_directory=tmp_path)["services"]
    for name in ("orchestrator", "delivery-tester"):
        assert services[name]["restart"] == "unless-stopped"
        assert int(services[name]["stop_grace_period"][:-1]) > SIDE_EFFECT_GRACE_SECONDS


def test_an_agent_is_healthy_only_while_its_heartbeat_file_is_recent(tmp_path):
    services = render_compose_file("delivery", output_directory=tmp_path)["services"]
    agent, heartbeat_file = services["delivery-tester"], tmp_path / "heartbeat"
    assert agent["environment"]["COTERIE_HEARTBEAT_FILE"].startswith("/tmp/")
    command = [argument.replace("$$", "$") for argument in agent["healthcheck"]["test"][1:]]

    def is_healthy():
        environ = os.environ | {"COTERIE_HEARTBEAT_FILE": str(heartbeat_file)}
        return subprocess.run(command, env=environ, capture_output=True).returncode == 0

    assert not is_healthy()
    heartbeat_file.touch()
    assert is_healthy()
    os.utime(heartbeat_file, (0, time.time() - 5))
    assert not is_healthy()


@pytest.mark.parametrize("replica_count", [0, 2])
def test_every_container_is_hardened_and_has_only_its_own_secrets(tmp_path, replica_count):
    compose_file = render_compose_file(
        *SHIPPED_TEAMS, output_directory=tmp_path, replica_count=replica_count
    )
    services, agents = (
        compose_file["services"],
        DeploymentPlan([load_team(team) for team in SHIPPED_TEAMS]).agents,
    )
    for name, service in services.items():
        assert (service["user"], service["read_only"]) == ("10001:10001", True), name
        assert service["cap_drop"] == ["ALL"]
        assert not {"privileged", "cap_add", "env_file"} & service.keys()
        assert "healthcheck" in service or service["restart"] == "no", name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert set(service["depends_on"]) <= services.keys()
        assert ("keys:/issued" in service["volumes"]) == (name == "keys")
    secret_names = {secret for agent in agents for secret in agent.secret_names}
    secrets_by_service = {agent.service_name: set(agent.secret_names) for agent in agents}
    for name, service in services.items():
        assert secret_names & service.get("environment", {}).keys() == secrets_by_service.get(
            name, set()
        ), name
    for agent in agents:
        service = services[agent.service_name]
        assert service["volumes"] == [f"keys-{agent.service_name}:/keys:ro"]
        assert "ports" not in service
        (network,) = service["networks"]
        network_members = {
            name for name, member in services.items() if network in member.get("networks", ())
        }
        assert {re.sub(r"-\d$", "", name) for name in network_members} == {
            agent.service_name,
            "orchestrator",
            "jaeger",
        }
        is_tester = agent.qualified_name == "delivery/tester"
        assert bool(compose_file["networks"][network]) == is_tester
        assert ("seccomp=./seccomp.json" in service["security_opt"]) == is_tester
        assert ("apparmor=unconfined" in service["security_opt"]) == is_tester
    assert compose_file["networks"]["agent-delivery-tester"]["internal"]
    assert secrets_by_service["delivery-tester"] == set()


def test_a_cluster_has_its_servers_and_their_settings(tmp_path):
    command = [sys.executable, "-m", "coterie", "compose", "solver", "--cluster"]
    subprocess.run(command, cwd=tmp_path, check=True)
    services = yaml.safe_load((tmp_path / "deploy/compose.yaml").read_text())["services"]
    replicas = [services[f"orchestrator-{number}"] for number in (1, 2, 3)]
    assert len({port for replica in replicas for port in replica["ports"]}) == 6
    keys.KeyGenerator(
        tmp_path / "keys", DeploymentPlan([load_team("solver")], cluster=True)
    ).generate_keys()
    for name in ("orchestrator-1", "postgres", "temporal"):
        referenced_files = set(re.findall(r"/keys/([\w.-]+)", str(services[name])))
        assert referenced_files
        assert referenced_files <= {
            path.name for path in (tmp_path / "keys" / name.removesuffix("-1")).iterdir()
        }
    assert {"COTERIE_DATABASE_URL", "TEMPORAL_ADDRESS"} <= replicas[0]["environment"].keys()
    assert "['cluster']" in (tmp_path / "deploy/Dockerfile").read_text()


def test_an_agent_on_another_host_gets_keys_and_no_container(tmp_path):
    team = write_clerk_team(tmp_path / "team", address="clerk.test:7420")
    assert "clerk" not in str(render_compose_file(team, output_directory=tmp_path / "out"))
    keys.KeyGenerator(tmp_path / "keys", DeploymentPlan([load_team(team)])).generate_keys()
    key_files = sorted(path.name for path in (tmp_path / "keys/custom-clerk").iterdir())
    assert key_files == ["ca.pem", "signing.pub", "tls.pem"]


def test_only_generated_files_are_overwritten(tmp_path):
    project = ComposeProject([load_team("solver")], tmp_path)
    (tmp_path / "Dockerfile").write_text("mine")
    with pytest.raises(InvalidInput, match="Dockerfile was not written by this command"):
        project.write_files()
    (tmp_path / "Dockerfile").rename(tmp_path / ".env")
    project.write_files()
    project.write_files()
    assert (tmp_path / ".env").read_text() == "mine"


def test_colliding_names_are_rejected(tmp_path):
    teams = [write_clerk_team(tmp_path, name) for name in ("My_Team", "my-team")]
    with pytest.raises(InvalidInput, match="both map to the name my-team"):
        render_compose_file(*teams, output_directory=tmp_path / "out")
