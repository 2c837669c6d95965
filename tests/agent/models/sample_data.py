"""Schemas, histories and replies that the model client's tests share."""

import json
from typing import Literal, get_args

import pytest
from pydantic import BaseModel

from coterie.team.models import ModelApi
from coterie.testing import Chunks, chunk
from coterie.v1.run_pb2 import Event, ModelReplied, ToolCall, ToolFinished
from coterie_agent.models import ToolSchema

APIS = get_args(ModelApi)
for_each_api = pytest.mark.parametrize("api", APIS)


class SampleStep(BaseModel):
    agent: Literal["weather", "Data_Analyst", "Writer"]
    needs: list[int] = []


class SampleLedger(BaseModel):
    satisfied: bool
    next: SampleStep | None
    reason: str = ""


LEDGER_SCHEMA = json.dumps(SampleLedger.model_json_schema())
ADD_TOOL = ToolSchema("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})


def build_history(reply, *results):
    """Return the journal events of `reply` and its tool results, which finish in reverse order."""
    result_events = [
        Event(tool_finished=ToolFinished(call_id=call.id, name=call.name, result=result))
        for call, result in zip(reply.tool_calls, results, strict=True)
    ]
    return [Event(model_replied=reply), *reversed(result_events)]


def build_tool_round(round_index, *results):
    calls = [
        ToolCall(id=f"{round_index}-{call_index}", name="add", arguments="{}")
        for call_index in range(len(results))
    ]
    return build_history(ModelReplied(tool_calls=calls), *results)


def build_reply_with_usage(**usage):
    return Chunks(chunk(content="x" * 40), chunk("stop"), {"choices": [], "usage": usage})
