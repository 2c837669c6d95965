"""A tool's `approvers` role decides who lists and answers its questions."""

import json

import pytest

from coterie import Client
from coterie.errors import Conflict, Forbidden, InvalidInput, NotFound
from coterie.team import load_team
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.agents.approver_roles import ApproverRoles
from tests.support.finance_team import (
    build_post_graph,
    connect_with_new_token,
    read_refunds,
    write_finance_team,
)
from tests.support.helpers import filter_events, write_team
from tests.support.http_client import HttpApiClient, expect_json

SCOPES = {
    "ada": {"roles": ["finance"]},
    "fin": {"roles": ["finance"], "teams": ["shop"]},
    "lex": {"roles": ["legal"]},
    "other-team": {"roles": ["finance"], "teams": ["elsewhere"]},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def stack(launch, directory):
    return launch(write_finance_team(directory), http="127.0.0.1:0")


@pytest.fixture(scope="module")
def callers(stack):
    clients = {name: connect_with_new_token(stack, name, **scope) for name, scope in SCOPES.items()}
    yield clients
    for client in clients.values():
        client.close()


def test_a_holder_of_the_role_answers_and_the_owner_cannot(callers, directory, model):
    ada, fin = callers["ada"], callers["fin"]
    model.expect(reply=Call("refund", invoice="A", euros=5))
    model.expect(reply="Done.")
    run = ada.run("shop", "A private task")
    assert run.questions[0].approvers == "finance"
    for answer in ("approve", "deny"):
        with pytest.raises(Forbidden, match=r"owner cannot answer q1.*--role finance"):
            ada.answer(run.id, answer)
    for name in ("lex", "other-team"):
        with pytest.raises(NotFound, match="there is no run"):
            callers[name].answer(run.id, "approve")
    assert [name for name, client in callers.items() if list(client.questions())] == ["fin"]

    (listed,) = fin.questions()
    assert (listed.run_id, listed.team, listed.owner, listed.turn) == (run.id, "shop", "ada", "a")
    assert json.loads(listed.question.call.arguments) == {"invoice": "A", "euros": 5}
    for operation in (fin.get, fin.events, fin.cancel, fin.delete):
        with pytest.raises(NotFound):
            operation(run.id)
    expected = pb.Run(id=run.id, team="shop", owner="ada", state=pb.RUN_STATE_RUNNING)
    assert fin.answer(run.id, "approve") == expected
    assert (ada.wait(run.id).answer, read_refunds(directory, "A")) == ("Done.", [5])
    with pytest.raises(Conflict, match="has ended"):
        fin.answer(run.id, "approve")
    (answer,) = filter_events(ada.events(run.id), "answered")
    assert (answer.by, answer.approvers) == ("fin", "finance")


def test_an_admin_answers_only_another_callers_question(stack, callers):
    admin, ada = stack.client(), callers["ada"]
    own_run = admin.run("shop", graph=build_post_graph("B"))
    with pytest.raises(Forbidden, match="owner cannot"):
        admin.answer(own_run.id, "approve")
    run = ada.run("shop", graph=build_post_graph("B"))
    assert [listed.run_id for listed in admin.questions()] == [run.id]
    admin.answer(run.id, "approve")
    assert ada.wait(run.id).answer == "refunded 500"
    admin.cancel(own_run.id)


def test_an_approver_cannot_answer_the_owners_questions(callers, model):
    ada, fin = callers["ada"], callers["fin"]
    model.expect(reply=Call("tip", invoice="C", euros=1))
    graph = build_post_graph("C")
    graph["nodes"].append({"id": "tip", "agent": "clerk"})
    run = ada.run("shop", "Tip", graph=graph)
    (own,), (delegated,) = ada.questions(run.id), fin.questions(run.id)
    assert (own.turn, delegated.turn) == ("tip", "C")
    with pytest.raises(Forbidden, match="only the run's owner or an admin"):
        fin.answer(run.id, "approve", question_id=own.question.id)
    ada.cancel(run.id)
    assert list(fin.questions(run.id)) == []


def test_an_unknown_outcome_needs_the_role(callers, directory):
    ada, fin = callers["ada"], callers["fin"]
    (directory / "D.disconnect").touch()
    run = ada.run("shop", graph=build_post_graph("D"))
    fin.answer(run.id, "approve", arguments={"invoice": "D", "euros": 7})
    (question,) = ada.wait(run.id).questions
    assert (question.kind, question.approvers) == (pb.QUESTION_KIND_OUTCOME_UNKNOWN, "finance")
    for answer in question.choices:
        with pytest.raises(Forbidden):
            ada.answer(run.id, answer)
    (directory / "D.disconnect").unlink()
    fin.answer(run.id, "retry", question_id=question.id)
    assert (ada.wait(run.id).answer, read_refunds(directory, "D")) == ("refunded 7", [7, 7])


def test_no_fork_lets_the_owner_execute_the_call(callers, directory):
    ada = callers["ada"]
    run = ada.run("shop", graph=build_post_graph("E"))
    callers["fin"].answer(run.id, "approve")
    for number in range(1, ada.wait(run.id).last_event + 1):
        fork = ada.wait(ada.fork(run.id, number).id)
        assert fork.answer == "refunded 500" or fork.questions[0].approvers == "finance"
        ada.delete(fork.id)
    assert read_refunds(directory, "E") == [500]


def test_the_owner_cannot_approve_the_call_in_an_admins_fork(stack, callers):
    admin, ada = stack.client(), callers["ada"]
    ada.cancel((fork := ada.run("shop", graph=build_post_graph("J"))).id)
    for _ in range(2):
        fork = admin.wait(admin.fork(fork.id, 1).id)
        assert list(ada.questions(fork.id)) == []
        with pytest.raises(Forbidden, match="source run cannot answer q1"):
            ada.answer(fork.id, "approve")
        callers["fin"].answer(fork.id, "approve")
        assert admin.wait(fork.id).answer == "refunded 500"


def test_only_an_admin_deletes_a_run_that_another_caller_answered(stack, callers, model):
    ada = callers["ada"]
    run = ada.run("shop", graph=build_post_graph("F"))
    callers["fin"].answer(run.id, "deny")
    ada.wait(run.id)
    with pytest.raises(Forbidden, match=r"only an admin can delete .* fin answered"):
        ada.delete(run.id)
    stack.client().delete(run.id)

    model.expect(reply=Call("tip", invoice="F", euros=1))
    model.expect(reply="Done.")
    ada.answer((run := ada.run("shop", "Tip")).id, "approve")
    ada.delete(ada.wait(run.id).id)


def test_questions_are_listed_in_pages_of_runs(stack, callers):
    runs = [callers["lex"].run("shop", graph=build_post_graph("G", "H")) for _ in range(3)]
    token = stack.client().create_token("pager", roles=["finance"]).value
    with HttpApiClient(stack, token) as http:
        first = expect_json(http.get("/v1/questions?pageSize=2"))
        second = expect_json(http.get(f"/v1/questions?pageToken={first['nextPageToken']}"))
    run_ids = [[item["runId"] for item in page["questions"]] for page in (first, second)]
    assert run_ids == [[runs[2].id] * 2 + [runs[1].id] * 2, [runs[0].id] * 2]
    assert not second["nextPageToken"]
    for run in runs:
        callers["lex"].cancel(run.id)


@pytest.mark.faults
@pytest.mark.parametrize(
    ("old_role", "new_role", "approver", "refused"),
    [
        (None, "finance", "fin", "ada"),
        ("finance", "legal", "lex", "fin"),
        ("finance", None, "fin", "ada"),
    ],
)
def test_a_changed_role_applies_to_a_waiting_question(
    launch, tmp_path, old_role, new_role, approver, refused
):
    environ = {"COTERIE_HOME": str(tmp_path / "home")}
    (directory := tmp_path / "team").mkdir()
    old_stack = launch(write_finance_team(directory, old_role), environ=environ)
    tokens = {
        name: old_stack.client().create_token(name, **SCOPES[name]).value
        for name in ("ada", "fin", "lex")
    }
    with Client(old_stack.address, tokens["ada"]) as ada:
        run = ada.run("shop", graph=build_post_graph("I"))

    stack = launch(write_finance_team(directory, new_role), environ=environ)
    assert stack.client().get(run.id).questions[0].approvers == (new_role or old_role)
    with Client(stack.address, tokens[refused]) as client, pytest.raises(Forbidden):
        client.answer(run.id, "approve")
    with Client(stack.address, tokens[approver]) as client:
        assert [listed.run_id for listed in client.questions()] == [run.id]
        client.answer(run.id, "approve")
    assert stack.client().wait(run.id).answer == "refunded 500"


def test_a_role_is_found_by_the_name_that_the_agent_reports(tmp_path):
    server = {"url": "http://127.0.0.1/mcp", "tools": [{"name": "bank.pay", "approvers": "cfo"}]}
    agents = {"a": {"mcp": {"bank": server}}, "b": {"handler": {"name": "x", "approvers": "ops"}}}
    roles = ApproverRoles(load_team(write_team(tmp_path, agents=agents, pattern={"kind": "graph"})))
    calls = [("a", "bank.pay"), ("a", "bank_pay"), ("a", "other"), ("b", "any name")]
    assert [roles.find_role(*call) for call in calls] == ["cfo", "cfo", "", "ops"]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"tools": [{"name": "a:b", "approvers": "x", "approval": False}]}, "implies approval"),
        ({"tools": [{"name": "a:b", "approvers": ""}]}, "approvers: should be 1 to"),
        ({"tools": [{"name": "ask_user", "approvers": "x"}]}, "approvers has no effect"),
        ({"handler": "echo", "tools": [{"name": "a:b", "approvers": "x"}]}, "has no effect"),
    ],
)
def test_an_approvers_setting_that_cannot_apply_is_refused(tmp_path, agent, message):
    with pytest.raises(InvalidInput, match=message):
        load_team(write_team(tmp_path, agents={"a": agent}, pattern={"kind": "graph"}))
