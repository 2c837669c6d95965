"""Runs one agent in the foreground. `coterie agent` execs this module with JSON settings."""

import sys

from coterie._internal import control_socket, watchdog
from coterie._internal.service_settings import AgentSettings

with control_socket.exit_on_error():
    settings = AgentSettings.from_json(sys.argv[1])
    watchdog_socket = watchdog.start_watchdog(settings.agent_name)
    # Imported after the fork, so that the watchdog's process stays small.
    from coterie_agent import process

    process.main(settings, watchdog_socket)
