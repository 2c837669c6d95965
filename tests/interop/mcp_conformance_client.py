"""The client under test: loads a conformance server's tools as an agent does, and calls each.

python -m tests.interop.mcp_conformance_client URL
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from coterie.team.tools import McpServer
from coterie_agent.tools.mcp.client import McpClient
from tests.support.mcp_tools import call_tool, load_registry

SAMPLE_VALUES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def build_calls(tools):
    """Choose the calls, as a model would: those that the scenario specifies, or one per tool."""
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "toolCalls" in context:
        return [(call["name"], call["arguments"]) for call in context["toolCalls"]]
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-2020-12-preservation":
        schema = tools["json_schema_2020_12_tool"].input_schema
        return [("json_schema_echo", {"schema": schema})]
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-ref-no-deref":
        return []  # Its server lists a tool, but implements none.
    return [(name, build_arguments(tool.input_schema)) for name, tool in tools.items()]


def build_arguments(schema):
    types = {name: schema["properties"][name]["type"] for name in schema.get("required", ())}
    return {name: SAMPLE_VALUES[json_type] for name, json_type in types.items()}


async def main(url):
    # A team file needs an allow-list, so read the names first.
    server = {"url": url, "accept_elicitation_defaults": True}
    tools = await McpClient("server", McpServer(tools=["any"], **server), Path.cwd()).list_tools()
    if tools:
        registry = await load_registry(Path.cwd(), mcp={"server": server | {"tools": list(tools)}})
        for name, arguments in build_calls(tools):
            print(await call_tool(registry, name, **arguments))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
