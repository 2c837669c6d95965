"""Kills and suspends replicas, and crashes both servers, during runs of every pattern."""

import itertools
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie.v1 import run_pb2 as pb
from tests.chaos.audit import audit_journals
from tests.chaos.workload import Workload, run_to_completion
from tests.support.cluster_servers import execute_sql
from tests.support.helpers import filter_events, wait_until

RUN_COUNT = int(os.environ.get("CHAOS_RUNS", "200"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
FAILURES = ["kill", "suspend", "PostgreSQL", "kill", "suspend", "Temporal", "kill", "suspend"]
# Long enough for another replica to take over the runs and make progress.
SUSPEND_SECONDS = 12
SELECT_UNSTARTED_RUNS = "SELECT id FROM runs WHERE unstarted_since IS NOT NULL"


@pytest.mark.cluster
@pytest.mark.timeout(1500)
def test_no_run_is_lost_changed_or_repeated(cluster, postgres, temporal, model, tmp_path):
    workload = Workload(tmp_path, SEED, has_all_tools=True)
    model.always(reply=workload.build_reply)
    cluster.start_agents(*workload.team_files)
    replicas, tasks = cluster.start_replicas(3), workload.build_tasks(RUN_COUNT)
    clients = itertools.cycle(replica.client for replica in replicas)

    def start_and_finish_run(client, task):
        return run_to_completion(client, workload, client.start(*task).id)

    with ThreadPoolExecutor(25) as pool:
        baseline_runs = list(pool.map(start_and_finish_run, clients, tasks))
    assert {run.state for run in baseline_runs} == {pb.RUN_STATE_SUCCEEDED}

    workload.reset_records()
    workload.model_error_rate = 0.1
    model.verify()
    model.always(reply=workload.build_reply, delay=0.5)
    rng, run_ids = random.Random(SEED), []
    for index, failure in enumerate(FAILURES):
        task_slice = tasks[
            index * RUN_COUNT // len(FAILURES) : (index + 1) * RUN_COUNT // len(FAILURES)
        ]
        run_ids += [next(clients).start(*task).id for task in task_slice]
        wait_until(lambda: execute_sql(cluster.database_url, SELECT_UNSTARTED_RUNS) == [], 180)
        time.sleep(rng.uniform(0, 0.5))
        target = rng.choice(replicas)
        if failure == "kill":
            target.kill()
            target.spawn().wait_until_ready()
        elif failure == "suspend":
            target.suspend()
            time.sleep(SUSPEND_SECONDS)
            target.resume()
        else:
            server = postgres if failure == "PostgreSQL" else temporal
            server.stop()
            time.sleep(2)
            server.start()
    with ThreadPoolExecutor(25) as pool:
        runs = list(pool.map(run_to_completion, clients, [workload] * RUN_COUNT, run_ids))

    assert [(run.state, run.answer) for run in runs] == [
        (run.state, run.answer) for run in baseline_runs
    ]
    assert len(list(next(clients).runs())) == 2 * RUN_COUNT
    journals = {run_id: next(clients).events(run_id) for run_id in run_ids}
    metrics = audit_journals(workload, journals) + Counter(
        f"failures: {failure}" for failure in FAILURES
    )
    metrics["takeovers"] = sum(
        len(filter_events(events, "run_resumed")) for events in journals.values()
    )
    print(f"\n{RUN_COUNT} runs, seed {SEED}")
    for name, count in sorted(metrics.items()):
        print(f"{count:6} {name}")
    assert metrics["takeovers"]
