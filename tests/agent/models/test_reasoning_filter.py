import pytest


@pytest.mark.parametrize(
    ("raw_text", "text"),
    [
        ("<thinking>Alpha? Beta? Alpha?</thinking>Gamma", "Gamma"),
        ("\n<THINK>a</THINK>\n<think></think>\n\nGamma ", "Gamma "),
        ("<think>never closed", ""),
        ("Use <think> tags</think>", "Use <think> tags</think>"),
        ("  <th", "  <th"),
        ("<thead>", "<thead>"),
    ],
)
async def test_leading_reasoning_is_neither_streamed_nor_stored(
    server, create_client, raw_text, text
):
    server.expect(reply=raw_text)
    client = create_client()
    assert (await client.get_reply()).text == "".join(client.deltas) == text


async def test_reasoning_that_the_chat_template_opened_is_not_stored(server, create_client):
    quoted_text = "It ends so:\n```\n</think>\n```"
    server.expect(reply="Alpha? Beta?\n</think>\n\nGamma")
    server.expect(reply=quoted_text)
    client = create_client()
    assert [(await client.get_reply()).text for _ in range(2)] == ["Gamma", quoted_text]


@pytest.mark.parametrize(
    ("raw_text", "text"),
    [
        ("Alpha? Beta?</think>Gamma", "Gamma"),
        ('Perhaps {"a": 1}.</think>{"a": 2}', '{"a": 2}'),
        ("So it is 4. </think> 4", "4"),
        ("It ends with **</think>** and answers.", None),
        ("It ends with `</think>`.", None),
        ("The tag </think> ends it.", None),
        ('{"tag": "a</think>b"}', None),
    ],
)
async def test_a_closing_tag_within_a_line_ends_reasoning_unless_it_is_quoted(
    server, create_client, raw_text, text
):
    server.expect(reply=raw_text)
    assert (await create_client().get_reply()).text == (text or raw_text)
