import asyncio

import pytest
from pydantic import ValidationError

from coterie.team.agents import Agent
from coterie.testing import Call
from coterie.v1 import run_pb2 as pb
from tests.support.fake_mcp_server import build_tool, serve_fake_mcp
from tests.support.helpers import filter_events, write_team
from tests.support.mcp_tools import call_tool, load_registry


def build_agent(tools=(), **tools_by_server):
    servers = {name: {"command": ["x"], "tools": names} for name, names in tools_by_server.items()}
    return Agent(tools=list(tools), mcp=servers)


def test_only_an_mcp_tool_whose_name_is_shared_gets_a_prefix():
    agent = build_agent(["m:search"], a=["search", "read"], b=["search", "a_search"])
    assert agent.tool_names == ["search", "a_a_search", "read", "b_search", "a_search"]


@pytest.mark.parametrize(
    "fields", [{"tools": ["m:x", "n:x"]}, {"a": ["x", "x"]}, {"a": ["x", "x"], "b": ["x"]}]
)
def test_a_duplicate_in_one_list_is_rejected(fields):
    with pytest.raises(ValidationError, match="duplicate tool name"):
        build_agent(**fields)


async def test_tools_keep_their_real_names_and_a_stored_sanitized_name_resolves(tmp_path):
    names = ["查询库存", "查询订单", "x" * 70, "a.b", "c.d", "c_d", "files:read"]
    async with serve_fake_mcp(tools=list(map(build_tool, names))) as server:
        registry = await load_registry(tmp_path, mcp={"s": {"url": server.url, "tools": names}})
        assert [schema.name for schema in registry.schemas] == names
        for name in (*names, "x" * 64, "a_b", "read"):
            await call_tool(registry, name)
    assert [call["name"] for call in server.calls] == [*names, "x" * 70, "a.b", "files:read"]
    assert registry.find_tool("____") is None


async def test_settings_apply_to_the_right_one_of_tools_with_one_name(launch, model, tmp_path):
    (tmp_path / "local_tools.py").write_text("def pay():\n    return 'local'")
    async with serve_fake_mcp() as bank, serve_fake_mcp() as card, serve_fake_mcp() as cash:
        card.handle_call = lambda _: asyncio.Future()
        servers = {
            "cash": {"url": cash.url, "tools": ["pay"]},
            "card": {"url": card.url, "tools": [{"name": "pay", "repeatable": True}]},
            "bank": {"url": bank.url, "tools": [{"name": "pay", "approvers": "cfo"}]},
        }
        limits = [{"name": "card_pay", "config": {"timeout": 0.2}}]
        node = {"id": "a", "agent": {"name": "clerk", "tools": limits}, "inputs": {"task": "go"}}
        path = write_team(
            tmp_path,
            agents={"clerk": {"tools": ["local_tools:pay"], "mcp": servers}},
            pattern={"kind": "graph", "nodes": [node]},
        )
        model.expect(reply=[Call(name) for name in ("pay", "cash_pay", "card_pay", "bank_pay")])
        with (await asyncio.to_thread(launch, path)).client() as client:
            run = await asyncio.to_thread(client.run, "team", "go")
            results = filter_events(client.events(run.id), "tool_finished")
    expected_results = ["local", "paid", "card_pay timed out after 0.2 s"]
    assert [result.result for result in results] == expected_results
    (question,) = run.questions
    assert question.kind == pb.QUESTION_KIND_APPROVAL
    assert (question.call.name, question.approvers) == ("bank_pay", "cfo")
    assert [len(server.calls) for server in (cash, card, bank)] == [1, 1, 0]


async def test_a_graph_node_can_name_a_tool_without_the_part_before_its_colon(
    launch, model, tmp_path
):
    async with serve_fake_mcp(tools=[build_tool("files:a.b")]) as server:
        server.handle_call = lambda _: asyncio.Future()
        tool = {"name": "files:a.b", "repeatable": True, "timeout_seconds": 3}
        limits = [{"name": "a.b", "config": {"timeout": 0.1}}]
        node = {"id": "a", "agent": {"name": "clerk", "tools": limits}, "inputs": {"task": "go"}}
        path = write_team(
            tmp_path,
            agents={"clerk": {"mcp": {"s": {"url": server.url, "tools": [tool]}}}},
            pattern={"kind": "graph", "nodes": [node]},
        )
        model.expect(reply=Call("a_b"))
        model.expect("timed out after 0.1 s", reply="Done.")
        with (await asyncio.to_thread(launch, path)).client() as client:
            run = await asyncio.to_thread(client.run, "team", "go")
    assert run.answer == "Done."
