"""An agent rejects the expired requests that a suspended orchestrator sends once it resumes."""

import os
import time

import grpc
import pytest

from coterie._internal.data_directory import DataDirectory
from coterie._internal.rpc.credentials import CredentialSigner, ensure_signing_keys
from coterie.v1.agent_pb2 import TurnRequest
from coterie.v1.agent_pb2_grpc import AgentServiceStub
from tests.cluster.local_cluster import LocalCluster
from tests.support.tool_team import ToolTeam


@pytest.fixture
def tool_team(tmp_path):
    return ToolTeam(tmp_path)


@pytest.fixture
def request_turn(tool_team, model, tmp_path):
    environ = {**os.environ, **model.environ, "COTERIE_HOME": str(tmp_path)}
    ensure_signing_keys(keys_directory := DataDirectory.from_environment(environ).keys_directory)

    def send_request(agent, **fields):
        headers = [
            ("authorization", CredentialSigner(keys_directory, agent).get_authorization_header())
        ]
        request = TurnRequest(run_id="r", turn="t", tokens_left=1000, **fields)
        with grpc.insecure_channel(cluster.agent_addresses[agent]) as channel:
            return list(AgentServiceStub(channel).Turn(request, metadata=headers))[-1]

    with LocalCluster(environ) as cluster:
        cluster.start_agents(tool_team.team_file)
        yield send_request


def build_timestamp(offset_seconds):
    return {"seconds": int(time.time()) + offset_seconds}


def test_a_tool_authorization_and_a_turn_request_are_rejected_after_expiry(
    request_turn, tool_team, model
):
    handler_request = {"agent": "desk/poster", "inputs": '{"invoice": "bill"}'}
    call_id = request_turn(**handler_request).pause.call.id
    expired_authorization = {"call_id": call_id, "expire_time": build_timestamp(-1)}
    assert request_turn(**handler_request, go_ahead=expired_authorization).HasField("pause")
    assert tool_team.read_log("bill") == []
    valid_authorization = {"call_id": call_id, "expire_time": build_timestamp(60)}
    request_turn(**handler_request, go_ahead=valid_authorization)
    assert len(tool_team.read_log("bill")) == 1

    with pytest.raises(grpc.RpcError, match="too late") as error_info:
        request_turn("desk/clerk", prompt="Hello", expire_time=build_timestamp(-1))
    assert error_info.value.code() == grpc.StatusCode.UNAVAILABLE
    model.expect("Hello", reply="Hi.")
    response = request_turn("desk/clerk", prompt="Hello", expire_time=build_timestamp(60))
    assert response.events[-1].turn_finished.text
