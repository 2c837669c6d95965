"""An approval covers one run, one call and one version of the tool."""

import pytest

from coterie.errors import InvalidInput
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import write_team

TOOL_SOURCE = """
from coterie import ToolContext, tool

@tool(approval=True)
def wire(euros: int, context: ToolContext, currency: str = "EUR") -> str:
    from fees import FEE
    return f"wired {euros + FEE} {currency} to {context.config['account']}"
"""


def find_event_number(client, run_id, kind):
    return next(event.number for event in client.events(run_id) if event.HasField(kind))


def test_each_fork_asks_again(client, tool_team, model):
    model.expect(reply=Call("refund", invoice="F1"))
    model.always(reply="Refunded.")
    run = client.run("desk", "Refund")
    client.answer(run.id, "approve")
    client.wait(run.id)
    answered_number = find_event_number(client, run.id, "answered")
    forks = [client.wait(client.fork(run.id, answered_number).id) for _ in range(2)]
    assert [fork.questions[0].kind for fork in forks] == [pb.QUESTION_KIND_APPROVAL] * 2
    assert len(tool_team.read_log("F1")) == 1

    for fork, answer in zip(forks, ("approve", "deny"), strict=True):
        client.answer(fork.id, answer, question_id=fork.questions[0].id)
        assert client.wait(fork.id).state == pb.RUN_STATE_SUCCEEDED
    assert len(set(keys := tool_team.read_log("F1"))) == len(keys) == 2


def test_an_answer_without_an_id_never_approves_a_later_call(stack, client, tool_team, model):
    model.expect(reply=[Call("refund", invoice="5"), Call("refund", invoice="50000")])
    run = client.run("desk", "Refund")
    # This client has read no question, so it sends no id.
    other_client = stack.client()
    other_client.answer(run.id, "approve")
    (question,) = client.wait(run.id).questions
    with pytest.raises(InvalidInput, match=f"question_id is required.*{question.id}"):
        stack.client().answer(run.id, "approve")
    client.cancel(run.id)
    assert (len(tool_team.read_log("5")), tool_team.read_log("50000")) == (1, [])


def write_project(directory, account="A", source=TOOL_SOURCE, fees="FEE = 0\n"):
    (directory / "wires.py").write_text(source)
    (directory / "fees.py").write_text(fees)
    agent = {"tools": [{"name": "wires:wire", "config": {"account": account}}]}
    node = {"id": "a", "agent": "clerk"}
    return write_team(
        directory, agents={"clerk": agent}, pattern={"kind": "graph", "nodes": [node]}
    )


@pytest.mark.faults
@pytest.mark.parametrize(
    ("edit", "changed_parts", "result"),
    [
        ({"account": "B"}, "the tool's config", "wired 5 EUR to B"),
        (
            {"source": TOOL_SOURCE.replace('"EUR"', '"BTC"')},
            "the tool's schema, the tool's source",
            "wired 5 BTC to A",
        ),
        ({"source": TOOL_SOURCE.replace("+", "*")}, "the tool's source", "wired 0 EUR to A"),
        ({"fees": "FEE = 900\n"}, "the tool's source", "wired 905 EUR to A"),
        ({"source": f"# A comment.\n{TOOL_SOURCE}".replace("\n", "\r\n")}, "", "wired 5 EUR to A"),
    ],
)
def test_a_changed_tool_voids_its_approval(launch, model, tmp_path, edit, changed_parts, result):
    environ = {"COTERIE_HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
    model.expect(reply=Call("wire", euros=5))
    model.expect(reply=lambda request: request.last)
    run = launch(write_project(tmp_path), environ=environ).client().run("team", "Wire")

    client = launch(write_project(tmp_path, **edit), environ=environ).client()
    client.answer(run.id, "approve")
    if changed_parts:
        (question,) = client.wait(run.id).questions
        assert question.text.endswith(f"q1 is void, as this has changed: {changed_parts}.")
        client.answer(run.id, "approve", question_id=question.id)
    assert client.wait(run.id).answer == result


@pytest.mark.faults
def test_an_edit_of_a_module_that_is_not_imported_yet_voids_the_approval(launch, model, tmp_path):
    client = launch(write_project(tmp_path)).client()
    model.expect(reply=Call("wire", euros=5))
    run = client.run("team", "Wire")
    write_project(tmp_path, fees="FEE = 900\n")
    client.answer(run.id, "approve")
    assert client.wait(run.id).questions[0].text.endswith("has changed: the tool's source.")
