"""Runs one task on AutoGen's Magentic-One, with its defaults, in the peer's environment."""

import asyncio
import json
import os
import sys
import time
import urllib.request
import warnings
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import MagenticOneGroupChat
from autogen_core.tools import FunctionTool
from autogen_ext.models.openai import OpenAIChatCompletionClient


def build_team(job: dict[str, Any]) -> Any:
    def call_tool(tool_name: str, argument: str) -> str:
        with urllib.request.urlopen(
            f"{job['url']}/tools/{tool_name}", argument.encode()
        ) as response:
            return str(response.read().decode())

    # The model sees these functions' names and parameter names.
    def do_math(expression: str) -> str:
        return call_tool("do_math", expression)

    def lookup_fact(key: str) -> str:
        return call_tool("lookup_fact", key)

    tools = {
        function.__name__: FunctionTool(function, job["tools"][function.__name__])
        for function in (do_math, lookup_fact)
    }
    capabilities = dict.fromkeys(["function_calling", "json_output", "structured_output"], True)
    client = OpenAIChatCompletionClient(
        model="named-by-the-proxy",
        base_url=f"{job['url']}/v1",
        api_key="unused",
        model_info=capabilities | {"vision": False, "family": "unknown"},
    )
    members = [
        AssistantAgent(
            name,
            client,
            description=description,
            system_message=instructions,
            tools=[tools[tool_name] for tool_name in tool_names],
        )
        for name, (description, instructions, tool_names) in job["members"].items()
    ]
    return MagenticOneGroupChat(members, client)


async def main(job: dict[str, Any]) -> None:
    team, start_time = build_team(job), time.monotonic()
    team_task = asyncio.create_task(team.run(task=job["task"]))
    await asyncio.wait([team_task], timeout=job["seconds"])
    if timed_out := not team_task.done():
        answer, succeeded = "", False
    elif error := team_task.exception():
        answer, succeeded = f"({str(error).splitlines()[0]})", False
    else:
        result = team_task.result()
        answer = result.messages[-1].to_text()
        succeeded = result.stop_reason != "Max rounds reached."
    seconds = time.monotonic() - start_time
    attempt = {"answer": answer, "succeeded": succeeded, "seconds": seconds, "late": timed_out}
    print(json.dumps(attempt), flush=True)
    # A normal exit cancels the team, which would wait for its model call to end.
    os._exit(0)


if __name__ == "__main__":
    # AutoGen warns on each call that the response names a different model.
    warnings.simplefilter("ignore", UserWarning)
    asyncio.run(main(json.loads(sys.argv[1])))
