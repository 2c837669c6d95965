"""Kills random services while the model returns errors. Reads CHAOS_KILLS and CHAOS_SEED."""

import functools
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie.v1 import run_pb2 as pb
from tests.chaos.audit import audit_journals
from tests.chaos.workload import Workload, run_to_completion
from tests.support.helpers import is_process_alive, wait_until

KILL_COUNT = int(os.environ.get("CHAOS_KILLS", "200"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
FORK_FRACTION = TIGHT_BUDGET_FRACTION = 0.2
THREAD_COUNT = 64


def finish_within_budget(client, workload, run_id, token_limit):
    """Return the final run, and whether it reached `token_limit` and was resumed."""
    run = run_to_completion(client, workload, run_id)
    if token_limit:
        assert run.usage.input_tokens + run.usage.output_tokens <= 1.1 * token_limit
    if not (token_limit and run.stop_reason == pb.STOP_REASON_TOKEN_LIMIT):
        return run, False
    client.resume(run_id, limits={"tokens": 1_000_000})
    return run_to_completion(client, workload, run_id), True


def kill_service(stack, name):
    pid = wait_until(lambda: stack.pids.get(name))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_process_alive(pid) and stack.pids.get(name) != pid)


@pytest.mark.chaos
@pytest.mark.timeout(600 + 3 * KILL_COUNT)
def test_no_run_is_lost_changed_or_repeated(launch, model, tmp_path):
    workload = Workload(tmp_path, SEED, has_all_tools=True)
    model.always(reply=workload.build_reply, delay=0.08)
    stack = launch(*workload.team_files, server_mode=True)
    client, rng, counts = stack.client(), random.Random(SEED), Counter()
    finish_run = functools.partial(finish_within_budget, client, workload)
    pool = ThreadPoolExecutor(THREAD_COUNT)
    tasks = workload.build_tasks(KILL_COUNT)
    baseline = list(pool.map(lambda task: finish_run(client.start(*task).id, 0)[0], tasks))
    assert {run.state for run in baseline} == {pb.RUN_STATE_SUCCEEDED}

    workload.reset_records()
    workload.model_error_rate = 0.1
    agent_names, futures = sorted(stack.pids.keys() - {"orchestrator"}), []
    for index, (task, baseline_run) in enumerate(zip(tasks, baseline, strict=True)):
        draw, token_limit = rng.random(), 0
        if draw < FORK_FRACTION:
            run = client.fork(baseline_run.id, rng.randint(1, baseline_run.last_event))
            counts["forks"] += 1
        else:
            if draw > 1 - TIGHT_BUDGET_FRACTION:
                token_limit = rng.randint(1000, 4000)
            run = client.start(*task, limits={"tokens": token_limit})
        futures.append(pool.submit(finish_run, run.id, token_limit))
        time.sleep(rng.uniform(0.05, 0.6))
        # An agent of one of the latest runs, which is likely to be busy.
        team_name = rng.choice(tasks[max(index - 2, 0) : index + 1])[0]
        team_agents = [name for name in agent_names if name.startswith(team_name)]
        is_orchestrator = rng.random() < 0.3
        kill_service(stack, "orchestrator" if is_orchestrator else rng.choice(team_agents))
        counts["orchestrator kills" if is_orchestrator else "agent kills"] += 1
    runs, resumed_flags = zip(*(future.result() for future in futures), strict=True)

    assert [(run.state, run.detail, run.answer) for run in runs] == [
        (run.state, run.detail, run.answer) for run in baseline
    ]
    assert len(list(client.runs())) == 2 * KILL_COUNT
    metrics = audit_journals(workload, {run.id: client.events(run.id) for run in runs})
    metrics["runs resumed at their token limit"] = sum(resumed_flags)
    print(f"\n{KILL_COUNT} runs, seed {SEED}")
    for name, count in sorted({**counts, **metrics}.items()):
        print(f"{count:6} {name}")
