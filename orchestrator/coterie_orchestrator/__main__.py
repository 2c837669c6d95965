"""The orchestrator's entry point. Settings come from a launcher, or as JSON in `sys.argv[1]`."""

import sys

import uvloop

from coterie._internal import control_socket
from coterie._internal.service_settings import OrchestratorSettings
from coterie_orchestrator.service import serve_orchestrator

with control_socket.exit_on_error():
    settings = control_socket.receive_settings(OrchestratorSettings)
    uvloop.run(serve_orchestrator(settings or OrchestratorSettings.from_json(sys.argv[1])))
control_socket.exit_process_group()
