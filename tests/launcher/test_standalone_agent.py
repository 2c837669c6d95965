"""`coterie agent` has no launcher, so its watchdog kills it when it is unresponsive."""

import json
import os
import signal
import subprocess
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coterie._internal.rpc import credentials
from coterie.v1.agent_pb2 import TurnRequest
from coterie.v1.agent_pb2_grpc import AgentServiceStub
from tests.cli import cli_runner
from tests.cli.cli_runner import list_descendant_pids, wait_for_exit, wait_until_all_exit
from tests.launcher.faulty_team import SHORT_LIVENESS_TIMEOUT, FaultyTeam
from tests.support.helpers import wait_until

pytestmark = pytest.mark.faults

PID_NAMESPACE_COMMAND = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]


class StandaloneAgent:
    def __init__(self, coterie):
        self._directory = directory = coterie.directory
        credentials.ensure_signing_keys(directory)
        self.heartbeat_file = directory / "heartbeat"
        environ = SHORT_LIVENESS_TIMEOUT | {
            "COTERIE_KEYS": str(directory),
            "COTERIE_HEARTBEAT_FILE": str(self.heartbeat_file),
        }
        arguments = ("agent", FaultyTeam(directory).team_file, "worker", "--grpc=127.0.0.1:0")
        self.process = coterie.start(*arguments, environ=environ)
        address = json.loads(self.process.stderr.readline())["message"].split()[-1]
        self._channel = grpc.insecure_channel(address)

    def start_fault(self, fault):
        signer = credentials.CredentialSigner(self._directory, "team/worker")
        stream = AgentServiceStub(self._channel).Turn(
            TurnRequest(inputs=json.dumps({"fault": fault})),
            metadata=[("authorization", signer.get_authorization_header())],
        )
        wait_until((self._directory / f"{fault}.started").exists)
        return stream

    def check_health(self, timeout_seconds):
        stub = health_pb2_grpc.HealthStub(self._channel)
        return stub.Check(health_pb2.HealthCheckRequest(), timeout=timeout_seconds).status


def test_a_blocked_agent_is_unhealthy_and_is_killed_with_its_children(coterie):
    agent = StandaloneAgent(coterie)
    list(agent.start_fault("use_process_pool"))
    pids = list_descendant_pids(agent.process)
    _stream = agent.start_fault("block_event_loop")
    with pytest.raises(grpc.RpcError):
        agent.check_health(0.5)
    stderr = wait_for_exit(agent.process, -signal.SIGKILL)[1]
    assert time.time() - agent.heartbeat_file.stat().st_mtime >= 2
    message = json.loads(stderr)["message"]
    assert message.startswith("agent worker was unresponsive for 2 s")
    assert "in block_event_loop (" in message
    wait_until_all_exit(pids)


def test_the_first_process_of_a_container_exits_when_its_gil_is_held(coterie, monkeypatch):
    if subprocess.run(["env", *PID_NAMESPACE_COMMAND, "true"], capture_output=True).returncode:
        pytest.skip("PID namespaces are unavailable")
    command = [*PID_NAMESPACE_COMMAND, *cli_runner.COTERIE_COMMAND]
    monkeypatch.setattr(cli_runner, "COTERIE_COMMAND", command)
    agent = StandaloneAgent(coterie)
    _stream = agent.start_fault("hold_gil_in_thread")
    assert " hold_gil (" in wait_for_exit(agent.process, signal.SIGQUIT)[1]


def test_an_agent_survives_being_suspended_and_its_watchdog_exits_with_it(coterie):
    agent = StandaloneAgent(coterie)
    pids = list_descendant_pids(agent.process)
    os.killpg(agent.process.pid, signal.SIGSTOP)
    time.sleep(2.5)
    resume_time = time.time()
    os.killpg(agent.process.pid, signal.SIGCONT)
    wait_until(lambda: agent.heartbeat_file.stat().st_mtime > resume_time)
    assert agent.check_health(30) == health_pb2.HealthCheckResponse.SERVING
    os.killpg(agent.process.pid, signal.SIGINT)
    assert wait_for_exit(agent.process, 0) == ("", "")
    wait_until_all_exit(pids)


def test_a_second_signal_stops_a_draining_agent(coterie):
    agent = StandaloneAgent(coterie)
    _stream = agent.start_fault("wait_for_restart")
    agent.process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        agent.process.wait(0.5)
    agent.process.terminate()
    assert agent.process.wait(10) == 1
