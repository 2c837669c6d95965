"""Serves Coterie's tools and model client to a peer, so that only the orchestration differs.

The peer uses native tool calls. If the model does not support them, the proxy emulates them with
constrained output, using the same instructions and examples as Coterie's agents.
"""

import json
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from coterie.team import Team
from coterie.team.model_routes import list_model_routes
from coterie.tools import ToolContext, ToolError
from coterie_agent.models import ModelClient, error_patterns, tool_call_emulation
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.messages import AssistantMessage, ToolCallPart, ToolResultMessage
from coterie_agent.models.request import ModelRequest, ToolSchema
from coterie_agent.tools.builtin.arithmetic import do_math
from coterie_agent.tools.builtin.facts import lookup_fact

JsonObject = dict[str, Any]


class PeerProxy:
    def __init__(self, team: Team, environ: Mapping[str, str], timeout_seconds: float) -> None:
        self._team = team
        self._environ = environ
        self._timeout_seconds = timeout_seconds
        self._supports_native_tools = True
        agents = team.agents.values()
        self._tools_by_name = {tool.name: tool for agent in agents for tool in agent.tools}
        self._agents_by_tool_name = {tool.name: agent for agent in agents for tool in agent.tools}
        self.call_count = self.token_count = 0

    async def start(self) -> str:
        """Start serving on a free loopback port, and return the URL."""
        # The peer does not stream, so the timeout must cover a whole reply.
        model_config = self._team.model.model_copy(
            update={"timeout_seconds": self._timeout_seconds}
        )
        client = ModelClient(list_model_routes(model_config, self._environ)[0], self._environ)
        await client.probe_endpoint()
        self._model_name, self._endpoint = client.name, client.endpoint
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._handle_completion)
        app.router.add_post("/tools/{name}", self._handle_tool_call)
        self._runner = web.AppRunner(app, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._endpoint.close()

    async def _handle_tool_call(self, request: web.Request) -> web.Response:
        name, argument = request.match_info["name"], await request.text()
        context = ToolContext(folder=self._team.directory, config=self._tools_by_name[name].config)
        try:
            result = do_math(argument) if name == "do_math" else lookup_fact(argument, context)
        except ToolError as error:
            result = f"Error: {error}"
        return web.Response(text=result)

    async def _handle_completion(self, request: web.Request) -> web.Response:
        try:
            reply = await self._create_completion(
                await request.json() | {"model": self._model_name}
            )
        except ProviderHttpError as error:
            return web.json_response({"error": {"message": error.message}}, status=error.status)
        self.call_count += 1
        self.token_count += reply["usage"]["total_tokens"]
        return web.json_response(reply)

    async def _create_completion(self, body: JsonObject) -> JsonObject:
        try:
            if self._supports_native_tools or "tools" not in body:
                return await self._send_request(body)
        except ProviderHttpError as error:
            if not (
                "tools" in body and error_patterns.TOOLS_UNSUPPORTED.search(error.searchable_text)
            ):
                raise
            self._supports_native_tools = False
        reply = await self._send_request(self._build_emulated_request(body))
        choice = reply["choices"][0]
        text, calls = tool_call_emulation.parse_reply(choice["message"]["content"])
        choice["message"] = {"role": "assistant", "content": text}
        for call in calls:
            function = {"name": call.name, "arguments": call.arguments}
            native_call = {
                "id": f"call_{self.call_count}",
                "type": "function",
                "function": function,
            }
            choice["message"] |= {"content": None, "tool_calls": [native_call]}
            choice["finish_reason"] = "tool_calls"
        return reply

    async def _send_request(self, body: JsonObject) -> JsonObject:
        response = await self._endpoint.post_request("/chat/completions", body)
        return dict(json.loads(await response.aread()))

    def _build_emulated_request(self, body: JsonObject) -> JsonObject:
        functions = [tool["function"] for tool in body["tools"]]
        request = ModelRequest(
            tools=[
                ToolSchema(function["name"], function["description"], function["parameters"])
                for function in functions
            ]
        )
        examples = self._agents_by_tool_name[functions[0]["name"]].model.tool_examples
        system_message, *conversation = body["messages"]
        prompt_sections = [
            system_message["content"],
            tool_call_emulation.build_instructions(request),
            examples,
        ]
        messages = [system_message | {"content": "\n\n".join(filter(None, prompt_sections))}]
        calls_by_id = {
            call["id"]: call["function"]
            for message in conversation
            for call in message.get("tool_calls", ())
        }
        for message in conversation:
            if message["role"] == "tool":
                text = message["content"]
                call = ToolCallPart("", **calls_by_id[message["tool_call_id"]])
                reply, result = tool_call_emulation.convert_round(
                    [
                        AssistantMessage("", [call]),
                        ToolResultMessage("", text, is_error=text.startswith("Error: ")),
                    ]
                )
                messages += [
                    {"role": "assistant", "content": reply.text},
                    {"role": "user", "content": result.text},
                ]
            elif not message.get("tool_calls"):
                messages.append(message)
        schema = {"name": "reply", "schema": tool_call_emulation.build_reply_schema(request)}
        return {key: value for key, value in body.items() if not key.startswith("tool")} | {
            "messages": messages,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
