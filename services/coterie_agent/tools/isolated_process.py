"""The entry point of the process in which `isolation` executes one tool call."""

import os
import pickle
import sys
from typing import NoReturn

import uvloop

from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.invocation import ToolExecution, ToolInvocation
from coterie_agent.tools.isolation import LENGTH_PREFIX_BYTES
from coterie_agent.tools.registry import ToolRegistry


async def main() -> NoReturn:
    # A tool's own output goes to standard error, so that it cannot corrupt the result.
    result_file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.register_at_fork(after_in_child=result_file.close)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    agent, team_directory = pickle.load(sys.stdin.buffer)
    registry = ToolRegistry(agent, team_directory, "agent")
    result_file.write(b"\n")
    result_file.flush()
    tool_name, arguments, context, timeout_seconds = pickle.load(sys.stdin.buffer)
    tool = registry.handler or registry.tools[tool_name]
    outcome: ToolExecution | OutcomeUnknownError
    try:
        outcome = await ToolInvocation(tool, context, timeout_seconds).execute(tool.bind(arguments))
    except OutcomeUnknownError as error:
        outcome = error
    sys.stdout.flush()
    data = pickle.dumps(outcome)
    result_file.write(len(data).to_bytes(LENGTH_PREFIX_BYTES) + data)
    result_file.flush()
    # The agent kills this process with its children. A normal exit would wait for their threads.
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    uvloop.run(main())
