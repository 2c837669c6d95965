import aiohttp
from aiohttp import test_utils, web

from benchmarks.eval.__main__ import EVAL_DIRECTORY
from benchmarks.eval.peer_proxy import PeerProxy
from coterie.team import load_team


async def test_the_proxy_emulates_tool_calls_on_a_model_without_native_support():
    request_bodies = []

    async def handle_completion(request):
        request_bodies.append(await request.json())
        if "tools" in request_bodies[-1]:
            return web.json_response({"error": {"message": "tools are not supported"}}, status=400)
        message = {"content": '{"tool": "lookup_fact", "arguments": {"key": "founder"}}'}
        return web.json_response({"choices": [{"message": message}], "usage": {"total_tokens": 9}})

    async def list_models(_):
        return web.json_response({"data": [{"id": "small"}]})

    app = web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", handle_completion), web.get("/v1/models", list_models)]
    )
    tool = {"name": "lookup_fact", "description": "Finds.", "parameters": {"type": "object"}}
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Who?"}]
    body = {"messages": messages, "tools": [{"type": "function", "function": tool}]}
    async with test_utils.TestServer(app) as upstream, aiohttp.ClientSession() as session:
        environ = {"OPENAI_BASE_URL": str(upstream.make_url("/v1"))}
        proxy = PeerProxy(load_team(EVAL_DIRECTORY / "magentic"), environ, 60)
        url = await proxy.start()
        reply = await (await session.post(f"{url}/v1/chat/completions", json=body)).json()
        fact = await (await session.post(f"{url}/tools/lookup_fact", data="founder")).text()
        await proxy.stop()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "lookup_fact", "arguments": '{"key": "founder"}'}
    assert "Oak Zoo" in request_bodies[-1]["messages"][0]["content"]
    assert (request_bodies[-1]["model"], proxy.call_count, proxy.token_count) == ("small", 1, 9)
    assert "Halvorne" in fact
