"""A replica keeps its batch while it drains."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie.testing import Call
from tests.support.helpers import filter_events, wait_until

pytestmark = pytest.mark.cluster


def test_a_side_effect_may_outlast_the_heartbeat_timeout(cluster, tool_team, model):
    (executing_replica,) = cluster.start_replicas()
    tool_team.block_calls("slow")
    model.expect("Pay", reply=Call("pay", invoice="slow"))
    model.always("paid slow", reply="Settled.")
    run = executing_replica.client.start("desk", "Pay")
    wait_until(lambda: tool_team.read_log("slow"))
    (other_replica,) = cluster.start_replicas()
    with ThreadPoolExecutor() as pool:
        pool.submit(executing_replica.stop)
        time.sleep(10)
        assert not filter_events(other_replica.client.events(run.id), "run_resumed")
        tool_team.unblock_calls("slow")
    assert other_replica.client.wait(run.id).answer == "Settled."
    assert len(tool_team.read_log("slow")) == 1
