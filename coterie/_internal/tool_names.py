"""Converts tool names to the form that every provider accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")


def sanitize_tool_name(name: str) -> str:
    return _INVALID_NAME_CHARACTER.sub("_", name[:64]) or "unnamed"


def build_wire_names(names: Collection[str]) -> dict[str, str]:
    """Map each of an agent's tool names to a distinct name that every provider accepts."""
    name_counts = Counter(map(sanitize_tool_name, names))
    wire_names = {}
    for name in names:
        wire_name = sanitize_tool_name(name)
        is_readable = name.isascii() and len(name) == len(wire_name)
        if wire_name != name and not (is_readable and name_counts[wire_name] == 1):
            digest = hashlib.sha256(name.encode()).hexdigest()[:8]
            wire_name = f"{wire_name.strip('_')[:55] or 'tool'}_{digest}"
        wire_names[name] = wire_name
    return wire_names
