"""A fake model with negligible CPU cost, so that only the orchestration is measured.

Its base URL is /DELAY_SECONDS/CHUNK_COUNT/MEMBERS_PER_ROUND/v1. A text reply has 1,200 characters
and starts with a unique `[reply N]`. A manager's reply assigns the next MEMBERS_PER_ROUND members
who have not reported yet, or as many as its framework allows in one round. If the framework has
dependencies between assignments, each one depends on the reports of the previous round.
"""

import asyncio
import functools
import itertools
import re
import socket
from typing import Any

import orjson
import uvloop
from aiohttp import web

from coterie.testing import Request, Say

REPLY_LENGTH = 1200
NO_DELAY_MARKER = "[no delay]"
"""A last message with this text is answered immediately."""
PADDING = "Every option was weighed, and these are the ones worth the time and the money. " * 16
USAGE = {"prompt_tokens": 100, "completion_tokens": 300, "total_tokens": 400}
FACT_CATEGORIES = ("given", "look_up", "derive", "guessed")
MEMBER_PATTERN = re.compile(r"Knows ([a-z0-9]+)\.")
SPEAKER_PATTERN = re.compile(r"You handle ([a-z0-9]+)\.")
reply_numbers = itertools.count()
counters = {"calls": 0, "prompt bytes": 0}


def build_reply(body: dict[str, Any], members_per_round: int) -> str:
    messages = body["messages"]
    prompt_bytes = orjson.dumps([messages, body.get("tools"), body.get("response_format")])
    counters["calls"] += 1
    counters["prompt bytes"] += len(prompt_bytes)
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    is_peer_ledger_request = "is_progress_being_made" in str(messages[-1]["content"])
    if schema or is_peer_ledger_request:
        prompt = prompt_bytes.decode()
        members = list(dict.fromkeys(MEMBER_PATTERN.findall(prompt)))
        pending_members = [name for name in members if f"[{name} done]" not in prompt]
        if is_peer_ledger_request:
            return orjson.dumps(build_peer_ledger(prompt, pending_members)).decode()
        reported_members = [name for name in members if name not in pending_members]
        reply = build_structured_reply(
            schema, pending_members[:members_per_round], reported_members[-members_per_round:]
        )
        return orjson.dumps(reply).decode()
    speaker = SPEAKER_PATTERN.search(str(messages[0]["content"]))
    done_marker = f"[{speaker[1]} done] " if speaker else ""
    return f"[reply {next(reply_numbers)}] {done_marker}{PADDING}"[:REPLY_LENGTH]


def build_peer_ledger(prompt: str, pending_members: list[str]) -> dict[str, Any]:
    answers = {
        "is_request_satisfied": not pending_members,
        "is_in_loop": False,
        "is_progress_being_made": True,
        "next_speaker": (pending_members or MEMBER_PATTERN.findall(prompt))[0],
        "instruction_or_question": "Do your part.",
    }
    return {key: {"reason": "As planned.", "answer": answer} for key, answer in answers.items()}


def build_structured_reply(
    schema: dict[str, Any], members: list[str], needs: list[str]
) -> dict[str, Any]:
    fields = schema["properties"]
    assignments = [
        {"member": member, "task": "Do your part.", "needs": needs} for member in members
    ]
    if "plan" in fields:
        # As long as the peers' fact sheet and plan together, which are two text replies.
        facts = {
            category: [PADDING[: REPLY_LENGTH // len(FACT_CATEGORIES)]]
            for category in FACT_CATEGORIES
        }
        return facts | {"plan": [PADDING[:REPLY_LENGTH]], "assignments": assignments}
    if "done" in fields:
        state = {"done": not members, "progress": True, "looping": False}
        return {"reason": "As planned.", **state, "assignments": assignments}
    if "steps" in fields:
        return {"steps": [{"executor": "executor", "task": "Do it.", "needs": []}] * 3}
    return {"approved": True, "reason": "As asked."} | (
        {"answer": "[reply of the reviewer]"} if "answer" in fields else {}
    )


def encode_stream(text: str, model: str, chunk_count: int) -> bytes:
    common_fields = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": model}

    def encode_event(**fields: Any) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(common_fields | fields)

    event_template = encode_event(
        choices=[{"index": 0, "delta": {"role": "assistant", "content": "@"}}]
    )
    prefix, suffix = event_template.split(b'"@"')
    chunk_length = -(-len(text) // chunk_count)
    parts = [
        orjson.dumps(text[offset : offset + chunk_length])
        for offset in range(0, len(text), chunk_length)
    ]
    finish_event = encode_event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    trailer = finish_event + encode_event(choices=[], usage=USAGE) + b"data: [DONE]\n\n"
    return prefix + (suffix + prefix).join(parts) + suffix + trailer


async def handle_completion(request: web.Request) -> web.Response:
    body, settings = orjson.loads(await request.read()), request.match_info
    text = build_reply(body, int(settings["members_per_round"]))
    delay_seconds = float(settings["delay_seconds"])
    if delay_seconds and NO_DELAY_MARKER not in str(body["messages"][-1]["content"]):
        await asyncio.sleep(delay_seconds)
    if body.get("stream"):
        events = encode_stream(text, body["model"], int(settings["chunk_count"]))
        return web.Response(body=events, content_type="text/event-stream")
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    common_fields = {"id": "c", "object": "chat.completion", "created": 1, "model": body["model"]}
    reply = orjson.dumps(common_fields | {"choices": [choice], "usage": USAGE})
    return web.Response(body=reply, content_type="application/json")


async def handle_other_api(request: web.Request) -> web.Response:
    """Answer Responses and Anthropic's API, always with the same text and no delay."""
    await request.read()
    api = "anthropic" if request.path.endswith("messages") else "responses"
    return web.Response(body=encode_constant_stream(api), content_type="text/event-stream")


@functools.cache
def encode_constant_stream(api: str) -> bytes:
    reply = Say(f"[reply 0] {PADDING}"[:REPLY_LENGTH], input_tokens=100, output_tokens=300)
    body = {"model": "gpt-4o", "input": [], "messages": []}
    events = reply.build_chunks(Request(body, {}, api))
    return b"".join(b"data: %b\n\n" % orjson.dumps(event) for event in events)


async def read_and_reset_counters(_: web.Request) -> web.Response:
    response = web.json_response(counters)
    counters.update(dict.fromkeys(counters, 0))
    return response


if __name__ == "__main__":
    from coterie._internal.rpc.grpc_server import tune_process

    tune_process()
    app = web.Application(client_max_size=2**28)
    base_path = "/{delay_seconds}/{chunk_count}/{members_per_round}/v1"
    app.router.add_post(f"{base_path}/chat/completions", handle_completion)
    for path in ("responses", "messages"):
        app.router.add_post(f"{base_path}/{path}", handle_other_api)
    app.router.add_get("/counts", read_and_reset_counters)
    server_socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(server_socket.getsockname()[1], flush=True)
    loop = uvloop.new_event_loop()
    web.run_app(app, sock=server_socket, backlog=4096, access_log=None, print=None, loop=loop)
