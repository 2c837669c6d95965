"""Checks the runs' journals against what the model and the tools recorded."""

import json
from collections import Counter, defaultdict

from coterie.v1 import run_pb2 as pb


def audit_journals(workload, journals):
    """Assert the guarantees on `journals`, a mapping from run id to events. Return the metrics."""
    all_calls = workload.read_tool_calls()
    effects = [call for call in all_calls if call["kind"] == "side_effect"]
    assert max(Counter(effect["key"] for effect in effects).values()) == 1
    assert max(Counter((effect["run"], effect["label"]) for effect in effects).values()) == 1

    start_times = defaultdict(list, workload.request_times)
    for call in all_calls:
        if call["time"] > workload.start_time:
            start_times[call["run"], call["kind"], call["label"]].append(call["time"])
    effect_keys = {effect["key"] for effect in effects}
    metrics = Counter(workload.counts)
    for run_id, events in journals.items():
        assert [event.number for event in events] == list(range(1, len(events) + 1))
        metrics.update(_audit_run(run_id, events, start_times, effect_keys))
    assert metrics["side effects"] == sum(effect["run"] in journals for effect in effects)
    metrics["model calls repeated in flight"] -= metrics["model errors"]
    return metrics


def _audit_run(run_id, events, start_times, effect_keys):
    forked_at, metrics = events[0].run_started.forked_at, Counter()
    questions, approval_times, started_calls, journaled_names = {}, {}, {}, set()
    for event in events:
        event_time, result = event.time.ToNanoseconds() / 1e9, event.tool_finished
        if event.HasField("asked"):
            questions[event.asked.id] = event.asked
        if event.HasField("tool_started"):
            started_calls[event.tool_started.id, event.turn] = event
        if event.number <= forked_at:
            continue
        if event.answered.text == "approve":
            question = questions[event.answered.question_id]
            assert question.kind == pb.QUESTION_KIND_APPROVAL
            approval_times[json.loads(question.call.arguments)["label"]] = event_time
        metrics["calls revoked before they started"] += event.HasField("tool_revoked")
        text = json.loads(result.result)["text"] if result.name == "post" else result.result
        verb, _, label = text.partition(" ")
        if model_name := event.model_replied.call.model or event.turn_finished.call.model:
            category, name = "model calls", model_name
        elif verb == "saw":
            category, name = "tool calls", (run_id, "look", label)
        elif verb == "charged":
            category, name = "side effects", (run_id, "side_effect", label)
            intent = started_calls[result.call_id, event.turn]
            assert intent.tool_started.idempotency_key in effect_keys
            if intent.number <= forked_at:
                metrics["side effects that a fork shared"] += 1
                continue
        else:
            assert not result.result, f"unexpected result in run {run_id}: {result}"
            continue
        assert name not in journaled_names
        journaled_names.add(name)
        assert start_times[name], f"{name} is in the journal but never executed"
        assert max(start_times[name]) <= event_time, f"{name} was repeated after it was journaled"
        if result.name == "refund":
            assert approval_times[label] <= start_times[name][0]
        metrics[category] += 1
        metrics[f"{category} repeated in flight"] += len(start_times[name]) - 1
        if result.name in ("settle", "refund", "notify"):
            metrics[f"side effects of {result.name}"] += 1
    return metrics
