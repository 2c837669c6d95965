"""An agent's tickets and its record of calls, as an orchestrator sees them over gRPC."""

import os

import grpc
import pytest

from coterie._internal.data_directory import DataDirectory
from coterie._internal.rpc.credentials import CredentialSigner, ensure_signing_keys
from coterie.v1 import agent_pb2
from coterie.v1.agent_pb2_grpc import AgentServiceStub
from tests.cluster.local_cluster import LocalCluster
from tests.support.tool_team import ToolTeam


class HandlerReplica:
    def __init__(self, channel, keys_directory):
        self._stub = AgentServiceStub(channel)
        header = CredentialSigner(keys_directory, "desk/poster").get_authorization_header()
        self._metadata = [("authorization", header)]

    def request_turn(self, invoice, grant=None):
        request = agent_pb2.TurnRequest(run_id="r", turn="t", inputs=f'{{"invoice": "{invoice}"}}')
        if grant:
            # The expire_time is in 1970, as if the agent's clock were far ahead.
            request.go_ahead.CopyFrom(agent_pb2.GoAhead(call_id=grant.id, calls=[grant]))
        return list(self._stub.Turn(request, metadata=self._metadata))[-1]

    def request_grant(self, invoice):
        call = self.request_turn(invoice).pause.call
        call.idempotency_key = invoice
        return call

    def get_state(self, grant):
        request = agent_pb2.AttachCallRequest(
            idempotency_key=grant.idempotency_key, ticket=grant.ticket
        )
        return self._stub.AttachCall(request, metadata=self._metadata).state


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    agents = {"poster": {"handler": "desk_tools:post"}}
    return ToolTeam(tmp_path_factory.mktemp("desk"), agents=agents, pattern={"kind": "graph"})


@pytest.fixture(scope="module")
def replicas(tool_team):
    environ = {**os.environ, "COTERIE_HOME": str(tool_team.team_file.parent)}
    ensure_signing_keys(keys_directory := DataDirectory.from_environment(environ).keys_directory)
    with LocalCluster(environ) as cluster:
        cluster.start_agents(tool_team.team_file)
        addresses = cluster.agent_addresses["desk/poster"].removeprefix("ipv4:").split(",")
        yield [
            HandlerReplica(cluster.enter_context(grpc.insecure_channel(address)), keys_directory)
            for address in addresses
        ]


def test_a_ticket_authorizes_one_execution_at_its_own_replica(replicas, tool_team):
    issuer, other = replicas
    grant = issuer.request_grant("once")
    assert other.request_turn("once", grant).HasField("pause")
    assert issuer.request_turn("once", grant).events[-1].HasField("turn_finished")
    assert issuer.request_turn("once", grant).HasField("pause")
    states = [replica.get_state(grant) for replica in replicas]
    assert states == [agent_pb2.CALL_STATE_FINISHED, agent_pb2.CALL_STATE_UNSPECIFIED]

    response = issuer.request_turn("once", issuer.request_grant("once"))
    assert response.events[-1].turn_finished.json == '{"text":"paid once"}'
    assert tool_team.read_log("once") == ["once"]


def test_a_call_that_was_reported_as_not_started_cannot_start_late(replicas, tool_team):
    replica = replicas[0]
    grant = replica.request_grant("late")
    assert [replica.get_state(grant) for _ in range(2)] == [agent_pb2.CALL_STATE_NOT_STARTED] * 2
    assert replica.request_turn("late", grant).HasField("pause")
    assert tool_team.read_log("late") == []
    replica.request_turn("late", replica.request_grant("late"))
    assert tool_team.read_log("late") == ["late"]
