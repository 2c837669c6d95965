"""The standard services of the gRPC server, and a client whose server is absent."""

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from coterie import Client
from coterie.errors import Unavailable
from tests.support.tool_team import ToolTeam


@pytest.fixture
def channel(launch, tmp_path):
    stack = launch(ToolTeam(tmp_path).team_file, server_mode=True)
    with grpc.insecure_channel(stack.address) as channel:
        yield channel


def test_health_and_reflection_need_no_token(channel):
    service = "coterie.v1.OrchestratorService"
    for name in ("", service):
        health = HealthStub(channel).Check(HealthCheckRequest(service=name))
        assert health.status == HealthCheckResponse.SERVING
    assert service in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_server_that_was_never_reachable_is_reported_immediately(tmp_path):
    with Client(f"unix:{tmp_path}/none", "token") as client, pytest.raises(Unavailable):
        client.get("0" * 20)
