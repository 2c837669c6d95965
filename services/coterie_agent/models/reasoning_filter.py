"""Removes inline reasoning blocks from a model's text."""

import re

from coterie_agent.models.tool_call_repair import is_json_object

_OPENING_TAGS = ("<think>", "<thinking>")
_MAX_TAG_LENGTH = max(map(len, _OPENING_TAGS)) + 1
_MAX_BUFFER_LENGTH = 1024
_CLOSING_TAG = "</think>"
_QUOTES = ("`", '"', "'", "*")


def strip_unopened_reasoning(text: str) -> str:
    """Some chat templates put `<think>` in the prompt, so the reply has only the closing tag."""
    prefix, closing_tag, suffix = text.partition(_CLOSING_TAG)
    is_quoted = (
        "<think>" in prefix
        or prefix.count("```") % 2
        or (prefix.endswith(_QUOTES) and suffix.startswith(prefix[-1]))
        or (prefix.endswith(" ") and prefix[-2:-1].isalpha() and suffix.startswith((" ", ".", ",")))
        or is_json_object(text)
    )
    return suffix.lstrip() if closing_tag and not is_quoted else text


class ReasoningFilter:
    """Drops leading `<think>` blocks from streamed text, regardless of chunk boundaries."""

    def __init__(self) -> None:
        self._buffer = ""
        self._expected_closing_tag = ""
        self._has_seen_block = False
        self._is_passthrough = False

    def filter_chunk(self, chunk: str) -> str:
        """Return the text that is now known not to be reasoning."""
        if self._is_passthrough:
            return chunk
        text, self._buffer = self._buffer + chunk, ""
        while True:
            if self._expected_closing_tag:
                match = re.search(self._expected_closing_tag, text, re.IGNORECASE)
                if not match:
                    self._buffer = text[-_MAX_TAG_LENGTH:]
                    return ""
                text, self._expected_closing_tag = text[match.end() :], ""
            if self._has_seen_block:
                text = text.lstrip()
            prefix = text.lstrip()[:_MAX_TAG_LENGTH].lower()
            opening_tag = next((tag for tag in _OPENING_TAGS if prefix.startswith(tag)), None)
            if not opening_tag:
                break
            self._expected_closing_tag, self._has_seen_block = "</" + opening_tag[1:], True
        if len(text) < _MAX_BUFFER_LENGTH and any(tag.startswith(prefix) for tag in _OPENING_TAGS):
            self._buffer = text
            return ""
        self._is_passthrough = True
        return text

    def flush(self) -> str:
        """Return the text that was buffered as a possible prefix of an opening tag."""
        return "" if self._expected_closing_tag else self._buffer
