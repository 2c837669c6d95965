import base64
import itertools
import string

from hypothesis import given
from hypothesis import strategies as st

from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import AgentInfo, ToolLimits, TurnRequest
from coterie_agent.redaction import MASK, Redactor

SECRET = "sk-sk-0123456789"
secrets = st.text(string.ascii_letters + string.digits, min_size=12, max_size=40)


@given(st.lists(st.sampled_from([SECRET, SECRET[:4], SECRET[3:], "s", " "])), st.data())
def test_stream_redaction_does_not_depend_on_chunk_boundaries(parts, data):
    text, redactor = "".join(parts), Redactor([SECRET])
    boundaries = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    sent = withheld = ""
    for start, end in itertools.pairwise([0, *boundaries, len(text)]):
        safe_text, withheld = redactor.redact_partial_text(withheld + text[start:end])
        sent += safe_text
    assert sent + withheld == text.replace(SECRET, MASK)


@given(secrets, st.binary(max_size=8), st.binary(max_size=8))
def test_a_secret_is_found_anywhere_in_base64(secret, prefix, suffix):
    encoded = base64.b64encode(prefix + secret.encode() + suffix).decode()
    assert MASK in Redactor([secret]).redact_text(encoded)


def test_every_kind_of_field_is_masked():
    def build_messages(text):
        return [
            TurnRequest(prompt=text, tool_limits={"fetch": ToolLimits(timeout=1)}),
            AgentInfo(tools=["a", text]),
            pb.RunEnded(outputs={"a": text}, files=[pb.File(content=text.encode())]),
        ]

    messages = build_messages(f"key={SECRET}")
    for message in messages:
        Redactor([SECRET]).redact_message(message)
    assert messages == build_messages(f"key={MASK}")


def test_a_placeholder_is_not_masked_and_a_dynamic_secret_is():
    tokens = []
    redactor = Redactor(["", "none"], lambda: tokens)
    assert redactor.redact_text(f"none {SECRET}") == f"none {SECRET}"
    tokens.append(SECRET)
    assert redactor.redact_text(f"none {SECRET}") == f"none {MASK}"
