"""A cancelled run keeps the work that it had finished."""

import pytest

from coterie.testing import Held
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import write_team
from tests.support.tool_team import build_chain_graph


def test_a_cancelled_graph_keeps_its_outputs(client, model):
    model.expect("first", reply="One.")
    model.expect("second", reply=(held_reply := Held()))
    run = client.start("desk", graph=build_chain_graph("first", "second"))
    assert held_reply.arrived.wait(30)
    run = client.cancel(run.id)
    assert (run.state, dict(run.outputs)) == (pb.RUN_STATE_CANCELLED, {"n0": '{"text":"One."}'})


@pytest.mark.faults
def test_a_process_that_serves_no_team_keeps_the_draft_and_its_files(launch, model, tmp_path):
    agents = {"author": {"instructions": "You write."}, "reviewer": {"instructions": "You judge."}}
    pattern = {"kind": "review-loop", "author": "author", "reviewer": "reviewer"}
    environ = {"COTERIE_HOME": str(tmp_path / "home")}
    client = launch(write_team(tmp_path, agents=agents, pattern=pattern), environ=environ).client()
    model.expect("You write.", reply="Here it is.\n\napp.py\n```python\nprint(1)\n```")
    model.expect("You judge.", reply=(held_reply := Held()))
    run = client.start("team", "Write a program")
    other_client = launch(environ=environ).client()
    assert held_reply.arrived.wait(30)
    run = other_client.cancel(run.id)
    assert "Here it is." in run.answer
    assert other_client.file(run.id, "app.py").content == b"print(1)\n"
    assert held_reply.hung_up.wait(30)
