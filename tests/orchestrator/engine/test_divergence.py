"""A resumed pattern cannot apply a stored side effect or sign-off to a different request."""

import json

import pytest

from coterie.testing import Call, HttpError
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import filter_events
from tests.support.tool_team import ToolTeam

# Reading `edits.json` stands in for editing the pattern's code and restarting.
PATTERN_SOURCE = """
import asyncio, json
from coterie.pattern import Outcome, TurnError
from coterie.v1.run_pb2 import STOP_REASON_TURN_FAILED

async def pay_twice(run, settings):
    edits = json.loads((run.team.directory / "edits.json").read_text())
    name = run.task
    draft = await run.turn("draft", "clerk", edits.get("prompt", "Write"))
    if edits.get("inserts_turn"):
        await run.turn("inserted", "clerk", "Check")
    if not edits.get("skips_turn"):
        await run.turn(edits.get("key", "first"), "poster", {"invoice": edits.get("invoice", name)})
    if not await run.sign_off("plan", edits.get("text", "Pay 10")) and not edits.get("ends"):
        await run.turn("second", "poster", {"invoice": f"{name}-second"})
    return draft.text

async def pay_in_slots(run, settings):
    slots = asyncio.Semaphore(2)

    async def pay(branch):
        for step in range(2):
            async with slots:
                await run.turn(f"{branch}{step}", "poster", {"invoice": f"{branch}{step}"})

    await run.together(map(pay, "abcd"))
    return "Paid."

async def compensate(run, settings):
    edits = json.loads((run.team.directory / "edits.json").read_text())

    async def check():
        try:
            await run.turn("check", "clerk", "Check")
        except TurnError as error:
            await run.turn("alert", "poster", {"invoice": f"{run.task}-alert"})
            await run.turn("report", "poster", {"invoice": f"{run.task}-failed"})
            return Outcome(stop_reason=STOP_REASON_TURN_FAILED, failed_turns=error.turns)
        return (await run.turn("report", "poster", {"invoice": f"{run.task}-ok"})).text

    async def pay_independently():
        await asyncio.sleep(edits.get("delay", 0.1))
        await run.turn(edits.get("key", "pay"), "poster", {"invoice": run.task})

    return (await run.together([check(), pay_independently()]))[0]

async def sign_off_branches(run, settings):
    async def pay(branch):
        reason = await run.sign_off(branch, f"Pay {branch}")
        return (await run.turn(branch, "poster", {"invoice": reason or branch})).text

    return " ".join(await run.together(map(pay, ["left", "right"])))
"""
PATTERN_NAMES = ("pay_twice", "pay_in_slots", "compensate", "sign_off_branches")


@pytest.fixture(scope="module")
def tool_team(tmp_path_factory):
    return ToolTeam(tmp_path_factory.mktemp("desk"))


@pytest.fixture(scope="module")
def client(launch, tool_team):
    directory = tool_team.team_file.parent
    (directory / "patterns.py").write_text(PATTERN_SOURCE)
    team_files = []
    for name in PATTERN_NAMES:
        path = tool_team.write_team_file(pattern={"kind": "custom", "function": f"patterns:{name}"})
        team_files.append(path.rename(path.with_stem(name)))
    return launch(*team_files).client()


@pytest.fixture
def edit_pattern(tool_team):
    def write_edits(**edits):
        tool_team.team_file.with_name("edits.json").write_text(json.dumps(edits))

    write_edits()
    return write_edits


@pytest.mark.parametrize(
    ("name", "edits", "expected_phrases"),
    [
        ("text", {"text": "Pay 9000"}, ["plan#sign-off", "'Pay 10'", "'Pay 9000'"]),
        ("inputs", {"invoice": "other"}, ["Turn first", '{"invoice":"inputs"}', '"other"']),
        ("ends", {"skips_turn": True, "ends": True}, ["Turn first", "no longer reaches it"]),
        pytest.param(
            "key", {"key": "renamed"}, ["Turn first", "turn renamed"], marks=pytest.mark.faults
        ),
    ],
)
def test_a_changed_pattern_stops_until_it_is_restored(
    client, tool_team, model, edit_pattern, name, edits, expected_phrases
):
    model.expect(reply="Draft.")
    run = client.run("pay_twice", name)
    edit_pattern(**edits)
    client.answer(run.id, "approve")
    run = client.wait(run.id)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_DIVERGED)
    assert [phrase for phrase in expected_phrases if phrase not in run.detail] == []
    assert len(filter_events(client.events(run.id), "tool_started")) == 1

    edit_pattern()
    client.resume(run.id)
    assert client.wait(run.id).answer == "Draft."
    assert [len(tool_team.read_log(log)) for log in (name, f"{name}-second")] == [1, 1]


def test_a_changed_prompt_keeps_its_stored_reply_with_an_event(client, model, edit_pattern):
    model.expect("Write", reply="Draft.")
    model.expect("Check", reply="Checked.")
    run = client.run("pay_twice", "prompt")
    edit_pattern(prompt="Write better", inserts_turn=True)
    client.answer(run.id, "approve")
    assert client.wait(run.id).answer == "Draft."
    events = client.events(run.id)
    assert [event.turn for event in events if event.HasField("turn_changed")] == ["draft"]


def test_a_changed_prompt_is_not_given_the_side_effects_of_the_old_one(client, model, edit_pattern):
    model.expect(reply=Call("pay", invoice="ten"))
    model.expect(reply="Paid.")
    run = client.run("pay_twice", "effect")
    edit_pattern(prompt="Pay 9000")
    client.answer(run.id, "approve")
    run = client.wait(run.id)
    assert run.stop_reason == pb.STOP_REASON_DIVERGED
    assert 'pay({"invoice": "ten"})' in run.detail and "Pay 9000" in run.detail


def test_a_fork_asks_again_for_a_sign_off(client, tool_team, model, edit_pattern):
    model.expect(reply="Draft.")
    run = client.run("pay_twice", "forked")
    client.answer(run.id, "approve")
    client.wait(run.id)
    (started_number,) = [
        event.number
        for event in client.events(run.id)
        if event.turn == "second" and event.HasField("turn_started")
    ]
    fork = client.wait(client.fork(run.id, started_number).id)
    assert [question.text for question in fork.questions] == ["Pay 10"]
    client.answer(fork.id, "deny", question_id=fork.questions[0].id)
    assert client.wait(fork.id).state == pb.RUN_STATE_SUCCEEDED
    assert len(tool_team.read_log("forked-second")) == 1


def test_a_pattern_that_limits_its_concurrency_resumes_from_every_prefix(client):
    run = client.run("pay_in_slots", "Pay")
    fork_ids = [client.fork(run.id, number).id for number in range(1, run.last_event + 1)]
    assert {client.wait(fork_id).answer for fork_id in fork_ids} == {"Paid."}


@pytest.mark.parametrize("delay", [0.1, pytest.param(3, marks=pytest.mark.faults)])
def test_turns_that_followed_from_a_retried_failure_are_superseded(
    client, tool_team, model, edit_pattern, delay
):
    edit_pattern(delay=delay)
    model.expect(reply=HttpError(401))
    run = client.run("compensate", name := f"retried-{delay}")
    assert run.state == pb.RUN_STATE_FAILED
    model.expect(reply="Fine.")
    client.resume(run.id)
    assert client.wait(run.id).answer == f"paid {name}-ok"
    keys = [tool_team.read_log(name + suffix) for suffix in ("", "-alert", "-failed", "-ok")]
    assert len({key for (key,) in keys}) == 4


@pytest.mark.faults
def test_a_retried_failure_does_not_excuse_an_independent_turn(
    client, tool_team, model, edit_pattern
):
    model.expect(reply=HttpError(401))
    run = client.run("compensate", "independent")
    edit_pattern(key="renamed")
    model.expect(reply="Fine.")
    client.resume(run.id)
    assert client.wait(run.id).stop_reason == pb.STOP_REASON_DIVERGED
    assert len(tool_team.read_log("independent")) == 1


@pytest.mark.parametrize(("answer", "expected"), [("approve", "left"), ("deny", "other")])
def test_a_fork_waits_for_the_sign_off_of_a_stored_side_effect(client, answer, expected):
    def answer_sign_off(run_id, branch, text):
        (question,) = [q for q in client.wait(run_id).questions if q.text == f"Pay {branch}"]
        client.answer(run_id, text, comment="other", question_id=question.id)
        return client.wait(run_id)

    run = answer_sign_off(client.start("sign_off_branches", "Pay").id, "left", "approve")
    fork = answer_sign_off(client.fork(run.id, run.last_event).id, "right", "approve")
    assert fork.state == pb.RUN_STATE_WAITING
    assert answer_sign_off(fork.id, "left", answer).answer == f"paid {expected} paid right"
