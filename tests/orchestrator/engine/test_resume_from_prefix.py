"""A fork copies a prefix of a run's events and resumes from it, just as a restart does."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from coterie.v1 import run_pb2 as pb
from tests.chaos.workload import PATTERNS, Workload, run_to_completion
from tests.support.helpers import filter_events


@pytest.fixture(
    scope="module",
    params=[
        "chat_completions",
        pytest.param("responses", marks=pytest.mark.faults),
        pytest.param("anthropic", marks=pytest.mark.faults),
    ],
)
def served_workload(launch, module_model, tmp_path_factory, request):
    workload = Workload(tmp_path_factory.mktemp("teams"), api=request.param)
    module_model.always(reply=workload.build_reply)
    return launch(*workload.team_files).client(), workload


def extract_result(run):
    return run.state, run.stop_reason, run.answer, dict(run.outputs), list(run.files)


def count_model_calls(events):
    return len(filter_events(events, "model_replied")) + sum(
        finished.HasField("call") for finished in filter_events(events, "turn_finished")
    )


def check_prefixes(served_workload, team, task, choose_fork_points):
    client, workload = served_workload
    original_run = client.run(team, task)
    assert original_run.state == pb.RUN_STATE_SUCCEEDED
    events = client.events(original_run.id)
    fork_ids = {
        event_number: client.fork(original_run.id, event_number).id
        for event_number in choose_fork_points(len(events))
    }
    for event_number, fork_id in fork_ids.items():
        fork = run_to_completion(client, workload, fork_id)
        assert extract_result(fork) == extract_result(original_run), f"from event {event_number}"
        assert fork.usage.model_calls == count_model_calls(events[event_number:]), (
            f"from event {event_number}"
        )


@pytest.mark.parametrize("team", PATTERNS)
def test_every_prefix_produces_the_same_result(served_workload, team):
    check_prefixes(served_workload, team, "One task", lambda event_count: range(1, event_count + 1))


@settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
@given(
    team=st.sampled_from(list(PATTERNS)),
    task=st.text(min_size=1, max_size=40).filter(str.strip),
    fraction=st.floats(0, 1),
)
def test_any_task_resumes_from_any_prefix(served_workload, team, task, fraction):
    check_prefixes(
        served_workload, team, task, lambda event_count: [max(1, round(fraction * event_count))]
    )
