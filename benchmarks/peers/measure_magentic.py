"""Measures a peer's Magentic team on a task that needs each member once.

Runs in the peer's environment. Usage: measure_magentic.py PEER TASK MEMBER_NAME...
"""

import asyncio
import json
import os
import sys
import time
import urllib.request
from urllib.parse import urljoin

PEER_NAME, TASK, *MEMBER_NAMES = sys.argv[1:]


def build_autogen_team():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import MagenticOneGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    # AutoGen looks up a model's capabilities by its dated name.
    model = OpenAIChatCompletionClient(model="gpt-4o-2024-08-06")

    async def run_once():
        members = [
            AssistantAgent(
                name, model, description=f"Knows {name}.", system_message=f"You handle {name}."
            )
            for name in MEMBER_NAMES
        ]
        return (await MagenticOneGroupChat(members, model).run(task=TASK)).messages[-1].content

    return run_once


def build_agent_framework_team():
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient
    from agent_framework.orchestrations import MagenticBuilder

    model = OpenAIChatCompletionClient(model=os.environ["COTERIE_MODEL"])

    async def run_once():
        members = [
            Agent(
                client=model,
                name=name,
                description=f"Knows {name}.",
                instructions=f"You handle {name}.",
            )
            for name in MEMBER_NAMES
        ]
        team = MagenticBuilder(participants=members, manager_agent=Agent(client=model, name="lead"))
        return (await team.build().run(TASK)).get_outputs()[-1].text

    return run_once


def read_and_reset_model_counters():
    with urllib.request.urlopen(urljoin(os.environ["OPENAI_BASE_URL"], "/counts")) as response:
        return json.load(response)


async def main():
    builders = {"autogen": build_autogen_team, "agent-framework": build_agent_framework_team}
    run_once = builders[PEER_NAME]()
    await run_once()  # Warm-up.
    read_and_reset_model_counters()
    start_time = time.perf_counter()
    assert (await run_once()).startswith("[reply ")
    print(
        json.dumps({"seconds": time.perf_counter() - start_time} | read_and_reset_model_counters())
    )


asyncio.run(main())
