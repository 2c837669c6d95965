"""Large tasks and replies are transferred intact, and a reply over the limit fails."""

import pytest

from coterie._internal import limits
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events
from tests.support.tool_team import ToolTeam


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    return ToolTeam(tmp_path_factory.mktemp("desk"), limits={"tokens": 10**9})


def test_a_large_task_and_a_large_reply_arrive_intact(client, model):
    task, reply = "é task " * (limits.MIB // 8), "reply ü " * (5 * limits.MIB // 9 + 1)
    model.expect(reply=reply)
    run = client.run("desk", task)
    assert (model.requests[0].last == task, run.answer == reply) == (True, True)
    assert next(client.runs()).ByteSize() < 2000


def test_a_reply_over_the_size_limit_fails_without_a_retry(client, model):
    model.expect(reply="x" * (limits.MAX_REPLY_BYTES + 1))
    run = client.run("desk", "Talk")
    (failure,) = filter_events(client.events(run.id), "turn_failed")
    assert (run.state, failure.kind) == (pb.RUN_STATE_FAILED, pb.FAILURE_KIND_TOO_LARGE)
