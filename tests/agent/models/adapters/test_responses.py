import pytest

from coterie.testing import Chunks
from coterie.v1 import run_pb2 as pb
from tests.agent.models.sample_data import ADD_TOOL, LEDGER_SCHEMA, build_history

CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "add", "arguments": "{}"}


@pytest.fixture
def api():
    return "responses"


def build_message(text, phase=None, part_type="output_text"):
    content = [{"type": part_type, "text": text}]
    return {"type": "message", "role": "assistant", "phase": phase, "content": content}


def build_stream(*items, status="completed", **fields):
    return Chunks(
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{status}", "response": {"status": status, **fields}},
    )


async def test_a_request_is_stateless_and_merges_extra_body(server, create_client):
    server.expect(reply="{}")
    client = create_client(extra_body={"verbosity": "low", "max_completion_tokens": 99})
    await client.send_prompt(reply_schema=LEDGER_SCHEMA)
    body = server.requests[0].body
    assert (body["store"], body["max_output_tokens"]) == (False, 99)
    assert set(body["text"]) == {"verbosity", "format"}


async def test_commentary_is_not_an_answer(server, create_client):
    commentary = build_message("Let me see.", "commentary")
    server.expect(reply=build_stream(commentary, build_message("42", "final_answer")))
    server.expect(reply=build_stream(commentary))
    client = create_client()
    assert (await client.get_reply()).text == "42"
    assert "commentary" in (await client.get_reply()).rejection


async def test_reasoning_without_encrypted_content_is_dropped_with_the_ids(server, create_client):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    server.expect(reply=build_stream(reasoning, build_message("Adding.", "commentary"), CALL))
    server.expect(reply="Done.")
    client = create_client()
    history = build_history(await client.get_reply(tools=[ADD_TOOL]), "1")
    await client.send_prompt(tools=[ADD_TOOL], history=history)
    _, message, call, _ = server.requests[1].body["input"]
    assert (message["phase"], "id" in call) == ("commentary", False)


@pytest.mark.parametrize(
    ("stream", "kind"),
    [
        (build_stream(build_message("", part_type="refusal")), pb.FAILURE_KIND_CUT_OFF),
        (build_stream(build_message("Ha"), status="incomplete"), pb.FAILURE_KIND_CUT_OFF),
        (build_stream(build_message("Ha"), usage={"output_tokens": 20}), pb.FAILURE_KIND_CUT_OFF),
        (build_stream(status="failed", error={"code": "bio_policy"}), pb.FAILURE_KIND_CUT_OFF),
        (build_stream(status="failed"), pb.FAILURE_KIND_MODEL_UNAVAILABLE),
        (
            Chunks({"type": "response.output_item.done", "item": CALL}),
            pb.FAILURE_KIND_MODEL_UNAVAILABLE,
        ),
    ],
)
async def test_an_unfinished_response_is_a_failure(server, create_client, stream, kind):
    server.expect(reply=stream)
    assert (await create_client(max_tokens=20).get_failure()).kind == kind


async def test_a_call_that_only_the_final_event_lists_is_kept(server, create_client):
    message = build_message("Let me check.")
    server.expect(reply=build_stream(message, output=[message, CALL]))
    reply = await create_client().get_reply(tools=[ADD_TOOL])
    assert (reply.text, len(reply.tool_calls)) == ("Let me check.", 1)
