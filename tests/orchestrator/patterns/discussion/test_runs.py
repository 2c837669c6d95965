import pytest

from coterie.testing import Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.doc_examples import load_documented_team
from tests.support.fake_services import FakeSerper

TASK = "Which tastes better, Coca-Cola or Pepsi?"
ENTHUSIAST, SKEPTIC, HOST = (f"You are the {role}" for role in ("enthusiast", "skeptic", "host"))
TRUNCATED_REPLY = Say("I thi", finish_reason="length")
ONE_ROUND = {"iterations": 1}


@pytest.fixture(scope="module")
def client(launch, tmp_path_factory):
    documented_team = load_documented_team("discussion.md", tmp_path_factory.mktemp("board"))
    with FakeSerper() as serper:
        yield launch("panel", documented_team, environ=serper.env).client()


def test_each_speaker_receives_earlier_messages_and_so_does_a_follow_up(client, model):
    messages = ["Coke, {{ task }}.", "Blind tests say Pepsi.", "I change my mind.", "It is close."]
    model.expect(ENTHUSIAST, TASK, reply=messages[0])
    model.expect(SKEPTIC, messages[0], reply=Call("web_search", query="blind tests"))
    model.expect(SKEPTIC, "A guide to blind tests", reply=messages[1])
    model.expect(ENTHUSIAST, *messages[:2], "round 2 of 2", reply=messages[2])
    model.expect(SKEPTIC, *messages[:3], reply=messages[3])
    model.expect(HOST, *messages, reply="Pepsi, narrowly.")

    run = client.run("panel", TASK)

    assert (run.state, run.answer) == (pb.RUN_STATE_SUCCEEDED, "Pepsi, narrowly.")
    assert [request.body["temperature"] for request in model.requests[-3:]] == [0.9, 0.5, 0.2]

    model.expect(ENTHUSIAST, "Why?", TASK, *messages, run.answer, reply="Sugar.")
    client.run("panel", "Why?", after=run.id, limits={"turns": 1})
    model.expect(ENTHUSIAST, "Why?", reply="Why what?")
    client.run("panel", "Why?", limits={"turns": 1})
    assert TASK not in model.requests[-1].text


def test_the_panel_uses_chinese_prompts(client, model):
    model.expect("热心派", "轮到你了", reply="可口可乐。")
    model.expect("怀疑派", "此前的发言", "可口可乐。", reply="百事可乐。")
    model.expect("主持人", "讨论记录", "百事可乐。", reply="各有所好。")
    run = client.run("panel", "哪个更好喝？", language="zh-CN", limits=ONE_ROUND)
    assert run.answer == "各有所好。"


def test_parallel_speakers_run_concurrently_and_are_recorded_in_their_listed_order(client, model):
    held_replies = {
        topic: Held(f"Mind the {topic}.") for topic in ("customer", "budget", "legal risk")
    }
    for topic, reply in held_replies.items():
        model.expect(f"{topic}.", "Speak only", reply=reply)
    model.expect("You sum up", reply=lambda request: request.last)
    run = client.start("board", "Should we raise prices?")
    assert all(reply.arrived.wait(30) for reply in held_replies.values())
    for reply in reversed(held_replies.values()):
        reply.release()
    answer = client.wait(run.id).answer
    assert sorted(held_replies, key=answer.index) == list(held_replies)


def test_a_truncated_reply_is_omitted_from_its_round(client, model):
    model.always(ENTHUSIAST, reply=TRUNCATED_REPLY)
    model.expect(SKEPTIC, reply="Pepsi.")
    model.expect(HOST, reply="Pepsi, unopposed.")
    run = client.run("panel", TASK, limits=ONE_ROUND)
    assert run.state == pb.RUN_STATE_SUCCEEDED
    assert "round-1/enthusiast" in run.detail
    assert "I thi" not in model.requests[-1].text


@pytest.mark.parametrize("failing_reply", [TRUNCATED_REPLY, HttpError(401, "bad key")])
def test_an_empty_round_or_an_outage_fails_the_run_until_it_is_resumed(
    client, model, failing_reply
):
    model.always(reply=failing_reply)
    run = client.run("panel", TASK, limits=ONE_ROUND)
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_FAILED, pb.STOP_REASON_TURN_FAILED)
    for speaker in (ENTHUSIAST, SKEPTIC, HOST):
        model.expect(speaker, reply="Pepsi.")
    assert client.wait(client.resume(run.id).id).answer == "Pepsi."


def test_a_limit_ends_the_run_with_the_transcript(client, model):
    model.expect(ENTHUSIAST, reply="Coke.")
    run = client.run("panel", TASK, limits={"turns": 1})
    assert (run.state, run.stop_reason) == (pb.RUN_STATE_ESCALATED, pb.STOP_REASON_TURN_LIMIT)
    assert run.answer == "## enthusiast, round 1\nCoke."
