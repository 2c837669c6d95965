"""Identifies the input that precedes a reply, to which Anthropic binds its thinking blocks."""

import hashlib

import orjson

from coterie_agent.models.messages import JsonObject


class PrefixDigest:
    """A running digest of a request's system prompt, tools and messages."""

    def __init__(self, fields: JsonObject) -> None:
        system_texts = [block["text"] for block in fields.get("system", ())]
        self._hash = hashlib.sha256(orjson.dumps([system_texts, fields.get("tools")]))
        for message in fields.get("messages", ()):
            self.add_message(message)

    def add_message(self, message: JsonObject) -> None:
        self._hash.update(orjson.dumps(message))

    def to_hex(self) -> str:
        return self._hash.hexdigest()
