"""Traces, metrics and logs, as a collector and a log shipper receive them from real processes."""

import json
import os
import signal
import socket

import pytest
from opentelemetry import trace
from opentelemetry.proto.trace.v1.trace_pb2 import Span as Otlp

from coterie.testing import Call, Held, HttpError, Say
from coterie.v1 import run_pb2 as pb
from tests.support.helpers import wait_until, write_team
from tests.support.otlp_collector import (
    CAPTURE_CONTENT_ENVIRON,
    FakeCollector,
    read_log_lines,
    redirect_service_output,
)

TRACE_ID, CALLER_SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    agents = {
        "clerk": {"instructions": "You do sums.", "tools": ["do_math"]},
        "poet": {"instructions": "You rhyme."},
    }
    nodes = [
        {"id": "sum", "agent": "clerk", "inputs": {"task": "${task}"}},
        {"id": "verse", "agent": "poet", "inputs": {"task": "${sum.text}"}},
    ]
    pattern = {"kind": "graph", "nodes": nodes}
    return write_team(tmp_path_factory.mktemp("team"), "duo", agents=agents, pattern=pattern)


@pytest.fixture(scope="module")
def collector():
    with FakeCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "log"


@pytest.fixture(scope="module")
def stack(launch, team, collector, log):
    settings = {"COTERIE_LOG_LEVEL": "info", "COTERIE_JAEGER_URL": "http://jaeger.test/"}
    with redirect_service_output(log):
        return launch(team, environ=collector.environ | settings, server_mode=True)


@pytest.fixture(scope="module")
def client(stack):
    return stack.client()


def expect_successful_run(model):
    model.expect("You do sums", reply=Call("do_math", expression="6 * 7"))
    model.expect("You do sums", reply=Say("It is 42.", input_tokens=30, output_tokens=5))
    model.expect("You rhyme", reply=Say("Forty-two, for you.", input_tokens=11, output_tokens=3))


def list_span_paths(spans, root):
    """Return each span as the path of services and span names from `root`."""
    by_id = {span.id: span for span in spans}

    def build_path(span):
        ancestors = () if span.parent == root else build_path(by_id[span.parent])
        return (*ancestors, f"{span.service}: {span.name}")

    return sorted(build_path(span) for span in spans)


def test_a_run_is_one_tree_under_its_callers_span(client, collector, model):
    expect_successful_run(model)
    ids = trace.SpanContext(int(TRACE_ID, 16), int(CALLER_SPAN_ID, 16), False, trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(ids)):
        run = client.run("duo", "Six sevens?")
    assert run.trace_url == f"http://jaeger.test/trace/{TRACE_ID}"
    spans = collector.wait_for_trace(run, 9)
    workflow = "orchestrator: invoke_workflow duo"
    clerk = (workflow, "orchestrator: invoke_agent clerk", "duo/clerk: invoke_agent clerk")
    poet = (workflow, "orchestrator: invoke_agent poet", "duo/poet: invoke_agent poet")
    assert list_span_paths(spans, CALLER_SPAN_ID) == [
        (workflow,),
        clerk[:2],
        clerk,
        (*clerk, "duo/clerk: chat scripted"),
        (*clerk, "duo/clerk: chat scripted"),
        (*clerk, "duo/clerk: execute_tool do_math"),
        poet[:2],
        poet,
        (*poet, "duo/poet: chat scripted"),
    ]
    for span in spans:
        operation = span.name.split()[0]
        assert span.attributes["gen_ai.operation.name"] == operation
        assert ("gen_ai.provider.name" in span.attributes) == (
            operation in ("chat", "invoke_agent")
        )
        is_client_span = (
            operation == "chat" or span.service + operation == "orchestratorinvoke_agent"
        )
        assert span.kind == (Otlp.SPAN_KIND_CLIENT if is_client_span else Otlp.SPAN_KIND_INTERNAL)
        assert not span.failed
    for operation in ("chat", "invoke_workflow"):
        attribute_sets = [span.attributes for span in spans if span.name.startswith(operation)]
        assert (
            sum(attributes["gen_ai.usage.input_tokens"] for attributes in attribute_sets)
            == run.usage.input_tokens
        )
        assert (
            sum(attributes["gen_ai.usage.output_tokens"] for attributes in attribute_sets)
            == run.usage.output_tokens
        )
    for content in ("Six sevens", "You do sums", "6 * 7", "It is 42", "Forty-two"):
        assert content not in str(spans)


def test_metrics_count_runs_turns_tokens_and_time(client, collector, model):
    expect_successful_run(model)
    client.run("duo", "Six sevens?")
    runs = list(client.runs())
    run_attributes = {"gen_ai.workflow.name": "duo", "coterie.stop_reason": "completed"}
    wait_until(
        lambda: (
            collector.get_histogram_totals("coterie.run.duration", run_attributes)[0] == len(runs)
        )
    )
    turn = {"gen_ai.agent.name": "poet", "coterie.failed": False}
    wait_until(
        lambda: collector.get_histogram_totals("coterie.turn.duration", turn)[0] == len(runs)
    )
    output_tokens = sum(
        run.usage_by_agent["clerk"].output_tokens
        for run in (client.get(listed.id) for listed in runs)
    )
    tokens = {"gen_ai.token.type": "output", "gen_ai.request.model": "scripted"}
    wait_until(
        lambda: (
            collector.get_histogram_totals("gen_ai.client.token.usage", tokens)
            == (2 * len(runs), output_tokens)
        )
    )
    calls, seconds = collector.get_histogram_totals("gen_ai.client.operation.duration", {})
    assert calls == 2 * len(runs)
    assert seconds > 0


def test_retries_errors_and_a_resume_are_in_the_same_trace(client, collector, model):
    model.expect("You do sums", reply=HttpError(503))
    model.expect("You do sums", reply=HttpError(400, "No sums today."))
    run = client.run("duo", "Six sevens?")
    spans = collector.wait_for_trace(run, 7)
    assert all(span.failed and span.attributes["error.type"] for span in spans)
    assert [
        s.attributes["coterie.attempt"] for s in spans if "coterie.attempt" in s.attributes
    ] == [
        1,
        2,
    ]
    expect_successful_run(model)
    assert client.wait(client.resume(run.id).id).state == pb.RUN_STATE_SUCCEEDED
    assert len({path[0] for path in list_span_paths(collector.wait_for_trace(run, 16), "")}) == 1
    assert [span.parent for span in collector.get_spans(run.trace_id)].count("") == 1


def test_logs_are_json_with_the_ids_of_the_run(client, log, model):
    model.expect("You do sums", reply=(held := Held()))
    run = client.start("duo", "Six sevens?")
    assert held.arrived.wait(30)
    client.cancel(run.id)
    (line,) = [line for line in read_log_lines(log) if line.get("run_id") == run.id]
    assert line.pop("time").endswith("+00:00")
    assert line == {
        "level": "info",
        "service": "orchestrator",
        "message": "run ended: STOP_REASON_CANCELLED",
        "run_id": run.id,
        "trace_id": run.trace_id,
    }
    assert len(read_log_lines(log)) == len(log.read_text().splitlines())


def test_a_trace_continues_after_a_crash(stack, client, collector, model):
    model.expect("You do sums", reply="It is 42.")
    model.expect("You rhyme", reply=(lost := Held()))
    model.expect("You rhyme", reply="Forty-two, for you.")
    run = client.start("duo", "Six sevens?")
    assert lost.arrived.wait(30)
    collector.wait_for_trace(run, 3)
    os.kill(stack.pids["orchestrator"], signal.SIGKILL)
    assert client.wait(run.id).state == pb.RUN_STATE_SUCCEEDED
    spans = collector.wait_for_trace(run, 9)
    (root,) = [span for span in spans if not span.parent]
    assert root.name == "invoke_workflow duo"
    turns = [span.attributes["coterie.turn"] for span in spans if span.parent == root.id]
    assert [turn.rpartition("/")[2] for turn in turns] == ["sum", "verse"]
    # Only the attempt that was open in the process that died has lost its parent.
    span_ids = {"", *(span.id for span in spans)}
    assert [span.service for span in spans if span.parent not in span_ids] == ["duo/poet"]


def test_content_is_recorded_when_enabled(launch, team, collector, model):
    expect_successful_run(model)
    run = (
        launch(team, environ=collector.environ | CAPTURE_CONTENT_ENVIRON)
        .client()
        .run("duo", "Six sevens?")
    )
    attribute_sets = {
        (span.service, span.name): span.attributes for span in collector.wait_for_trace(run, 9)
    }
    tool, chat = (
        attribute_sets["duo/clerk", "execute_tool do_math"],
        attribute_sets["duo/poet", "chat scripted"],
    )
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"expression": "6 * 7"}
    assert tool["gen_ai.tool.call.result"] == "42"
    (input_message,), (output_message,) = (
        json.loads(chat[f"gen_ai.{direction}.messages"]) for direction in ("input", "output")
    )
    assert input_message == {"role": "user", "parts": [{"type": "text", "content": "It is 42."}]}
    assert output_message["parts"] == [{"type": "text", "content": "Forty-two, for you."}]


@pytest.mark.parametrize("state", ["connection_refused", "hangs"])
@pytest.mark.faults
def test_an_unreachable_collector_delays_no_run_and_is_reported_once(
    launch, team, model, tmp_path, state
):
    model.always(reply="Yes.")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if state == "hangs":
            listener.listen()
        environ = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}",
            # A run that waited for an export that hangs would exceed this test's timeout.
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1000" if state == "hangs" else "0.01",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
        }
        with redirect_service_output(log := tmp_path / "log"):
            client = launch(team, environ=environ).client()
        assert [client.run("duo", "Well?").answer for _ in range(20)] == ["Yes."] * 20
    wait_until(lambda: len(read_log_lines(log)) >= 3)
    services = [json.loads(line)["service"] for line in log.read_text().splitlines()]
    assert sorted(services) == ["duo/clerk", "duo/poet", "orchestrator"]
