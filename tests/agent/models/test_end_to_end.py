"""The model client inside real agent processes."""

import os
import re
import signal
from pathlib import Path

import pytest

from coterie.team import load_team
from coterie.testing import Call, Chunks, HttpError, Say, chunk
from coterie.v1 import run_pb2 as pb
from tests.agent.models.sample_data import APIS, for_each_api
from tests.support.helpers import filter_events, is_process_alive, wait_until, write_team

TOOLS_SOURCE = """
from coterie import tool

@tool(repeatable=True)
def report() -> str:
    return "figures " * 5000

@tool(repeatable=True)
def 查询(a: int) -> int:
    return a + 1
"""


@pytest.fixture(scope="module")
def stack(launch, tmp_path_factory):
    team_directory = tmp_path_factory.mktemp("team")
    (team_directory / "reports.py").write_text(TOOLS_SOURCE)
    agent = {"tools": ["reports:report", "reports:查询", {"name": "do_math", "approval": True}]}
    nodes = [{"id": "a", "agent": "a", "inputs": {"task": "${task}"}}]
    pattern = {"kind": "graph", "nodes": nodes}
    return launch(
        *(
            write_team(
                team_directory, api, model={"api": api}, agents={"a": agent}, pattern=pattern
            )
            for api in APIS
        )
    )


@pytest.fixture(scope="module")
def client(stack):
    with stack.client() as client:
        yield client


@for_each_api
def test_rate_limited_calls_are_retried_after_the_requested_delay(client, model, api):
    model.expect(reply=HttpError(429, "slow down", {"Retry-After": "0.1"}), times=3)
    model.expect(reply="done")
    run = client.run(api, "go")
    retry_delays = [
        retry.retry_after_seconds for retry in filter_events(client.events(run.id), "turn_retried")
    ]
    assert (run.answer, run.usage.model_calls, len(retry_delays)) == ("done", 1, 3)
    assert min(retry_delays) >= 0.1


@for_each_api
def test_truncation_is_recorded_and_the_journal_keeps_the_full_result(client, model, api):
    model.expect(reply=Call("report"))
    overflow = HttpError(400, {"error": {"code": "context_length_exceeded"}})
    model.always(
        "Sum it up", reply=lambda request: overflow if len(request.text) > 9000 else "done"
    )
    run = client.run(api, "Sum it up")
    events = client.events(run.id)
    (truncation,) = filter_events(events, "history_shortened")
    assert run.answer == "done"
    assert truncation.characters_after < 10_000 < 40_000 < truncation.characters_before
    assert len(filter_events(events, "tool_finished")[0].result) == 40_000


@for_each_api
def test_a_reply_that_exceeds_the_token_budget_ends_the_run(client, model, api):
    model.expect(reply="word " * 5000)
    run = client.run(api, "go", limits={"tokens": 800})
    assert run.stop_reason == pb.STOP_REASON_TOKEN_LIMIT


@for_each_api
def test_a_call_that_stays_text_never_ends_as_an_answer(client, model, api):
    model.always(reply="<function=report></function>")
    run = client.run(api, "go")
    assert (run.state, run.answer) == (pb.RUN_STATE_FAILED, "")
    assert "written as text" in model.requests[1].last


def reply_with_two_rounds(request):
    if len(request.tool_results) == 2:
        return f"Results: {request.tool_results}"
    call = Call(request.tool_names[1], a=len(request.tool_results))
    return Say("Next.", [call], reasoning="One more.")


@for_each_api
@pytest.mark.parametrize("next_api", APIS)
def test_a_run_continues_from_every_prefix_on_every_api(client, model, api, next_api):
    model.always(reply=reply_with_two_rounds)
    run = client.run(api, "go")
    events = client.events(run.id)
    assert run.answer == "Results: ['1', '2']"
    assert [result.name for result in filter_events(events, "tool_finished")] == ["查询"] * 2
    for event in events[:-1]:
        model.requests.clear()
        assert client.wait(client.fork(run.id, event.number, team=next_api).id).answer == run.answer
        assert {request.api for request in model.requests} <= {next_api}


def test_provider_fields_are_sent_back_after_a_pause_and_an_agent_restart(stack, client, model):
    function = {"name": "do_math", "arguments": '{"expression": "6*7"}'}
    call = {
        "id": "a",
        "function": function,
        "extra_content": {"google": {"thought_signature": "s"}},
    }
    model.expect(reply=Chunks(chunk("stop", reasoning_content="hm", tool_calls=[call])))
    model.expect("42", reply="done")
    run = client.run("chat_completions", "go")
    assert run.state == pb.RUN_STATE_WAITING
    os.kill(pid := stack.pids["chat_completions/a"], signal.SIGKILL)
    wait_until(lambda: not is_process_alive(pid))
    client.answer(run.id, "approve")
    assert client.wait(run.id).answer == "done"
    assistant_message = model.requests[-1].messages[-2]
    assert (assistant_message["reasoning_content"], assistant_message["tool_calls"]) == (
        "hm",
        [call | {"type": "function"}],
    )


def test_the_team_files_in_the_docs_load(tmp_path):
    models = []
    for text in re.findall(r"```yaml\n(.*?)```", Path("docs/models.md").read_text(), re.DOTALL):
        (tmp_path / "team.yaml").write_text(text)
        models += [agent.model for agent in load_team(tmp_path / "team.yaml").agents.values()]
    assert [(model.name, model.context_tokens, len(model.fallbacks)) for model in models] == [
        ("qwen3:8b", 4096, 0),
        ("deepseek-flash", None, 0),
        ("gpt-6-luna", None, 2),
        ("my-deployment", None, 0),
    ]
