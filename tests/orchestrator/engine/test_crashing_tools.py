"""A tool that crashes or exhausts its agent fails by name, and the agent's other runs finish."""

import pytest

from coterie.testing import Call, Held
from coterie.v1 import run_pb2 as pb
from tests.support.bank_team import create_bank_team, script_calls
from tests.support.helpers import filter_events, wait_until

pytestmark = pytest.mark.faults


@pytest.fixture
def stack(launch, tmp_path):
    return launch(create_bank_team(tmp_path).team_file)


@pytest.fixture
def client(stack):
    return stack.client()


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [
        ("segfault", "parse crashed its process (Segmentation fault"),
        ("exit", "parse crashed its process (exit status 3)"),
        ("block", "parse timed out after 1 s"),
    ],
)
def test_a_call_that_keeps_killing_its_agent_fails_by_name(
    stack, client, model, name, expected_error
):
    held_reply = Held(lambda request: "Done." if request.tool_results else Call("parse", name="ok"))
    model.always("Innocent", reply=held_reply)
    other_runs = [client.start("desk", "Innocent") for _ in range(10)]
    script_calls(model, Call("parse", name=name), task="Guilty")
    run = client.run("desk", "Guilty")
    assert expected_error in run.answer
    failures = filter_events(client.events(run.id), "turn_retried")
    assert sum(failure.connection_lost for failure in failures) == 2

    agent_pid = stack.pids["desk/clerk"]
    model.expect("Guilty", reply=Call("parse", name=name))
    assert expected_error in client.run("desk", "Guilty").answer
    assert stack.pids["desk/clerk"] == agent_pid
    script_calls(model, Call("parse", name="pool"), task="Pooled")
    assert client.run("desk", "Pooled").answer == "parsed pool"
    held_reply.release()
    assert {client.wait(other_run.id).answer for other_run in other_runs} == {"Done."}


def test_an_agent_with_too_many_hung_threads_is_restarted(stack, client, model):
    agent_pid = stack.pids["desk/clerk"]
    model.expect(reply=[Call("hang")] * 1024)
    model.always(reply="Done.")
    assert client.run("desk", "Hang").state == pb.RUN_STATE_SUCCEEDED
    wait_until(lambda: stack.pids.get("desk/clerk", agent_pid) != agent_pid)
    assert client.run("desk", "Continue").answer == "Done."
