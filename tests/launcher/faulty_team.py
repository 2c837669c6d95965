"""A team whose one agent, `team/worker`, injects the fault that a run's task names."""

import shutil
from pathlib import Path

from tests.support.helpers import wait_until, write_team

SHORT_LIVENESS_TIMEOUT = {"COTERIE_LIVENESS_TIMEOUT": "2"}


class FaultyTeam:
    def __init__(self, directory):
        self.directory = directory
        shutil.copy(Path(__file__).with_name("faulty_handlers.py"), directory)
        node = {"id": "only", "agent": "worker", "inputs": {"fault": "${task}"}}
        self.team_file = write_team(
            directory,
            agents={"worker": {"handler": "faulty_handlers:inject_fault"}},
            pattern={"kind": "graph", "nodes": [node]},
        )

    def start_fault(self, client, fault):
        """Return the run once its handler has started. Its answer is the agent's pid."""
        (marker_file := self.directory / f"{fault}.started").unlink(missing_ok=True)
        run = client.start("team", fault)
        wait_until(marker_file.exists)
        return run
