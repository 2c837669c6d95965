"""Parses and expands `${task}` and `${node.key}` references in the inputs of a graph's nodes.

An expansion error is stored in the node's `skipped` note, so replay compares its text.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from coterie._internal import limits

TASK_SOURCE = "task"
ESCAPE_HINT = "for a literal '${', write '$${'"

_PLACEHOLDER = re.compile(r"(?<!\$)(\$++)\{([^{}$]*+)(\}?)")


@dataclass(frozen=True, slots=True)
class Reference:
    source: str
    """A node's id, or `TASK_SOURCE`."""
    path: tuple[str, ...]

    def __str__(self) -> str:
        return "${" + ".".join((self.source, *self.path)) + "}"

    def get_value(self, sources: Mapping[str, Any]) -> Any:
        value = sources[self.source]
        for key in self.path:
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                raise ValueError(f"{self}: there is no {key!r} in {_describe_value(value)}")
        return value


@dataclass(frozen=True, slots=True)
class _InterpolatedString:
    parts: tuple[str | Reference, ...]


def parse_template(
    value: Any, references: list[Reference], resolve_id: Callable[[str], str] = str
) -> Any:
    """Parse a JSON value for `ReferenceExpander`, and append its references to `references`.

    `resolve_id` maps the source of a reference, as it is written, to a node's id.
    """
    if isinstance(value, dict):
        return {key: parse_template(item, references, resolve_id) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_template(item, references, resolve_id) for item in value]
    if not (isinstance(value, str) and "${" in value):
        return value
    parts = _tokenize_string(value, resolve_id)
    references.extend(part for part in parts if isinstance(part, Reference))
    return parts[0] if len(parts) == 1 else _InterpolatedString(parts)


def _tokenize_string(text: str, resolve_id: Callable[[str], str]) -> tuple[str | Reference, ...]:
    """Before `{`, each `$$` is a literal `$`, and a remaining `$` starts a reference."""
    parts: list[str | Reference] = []
    position = 0
    for match in _PLACEHOLDER.finditer(text):
        dollar_signs, body, closing_brace = match.groups()
        parts.append(text[position : match.start()] + "$" * (len(dollar_signs) // 2))
        position = match.end()
        if len(dollar_signs) % 2 == 0:
            parts.append("{" + body + closing_brace)
            continue
        source, *path = body.strip().split(".")
        if not (closing_brace and source and all(path)) or (source == TASK_SOURCE and path):
            raise ValueError(
                f"{match[0][:80]!r} is neither ${{task}} nor ${{node.key}}; {ESCAPE_HINT}"
            )
        parts.append(Reference(resolve_id(source), tuple(path)))
    return tuple(part for part in (*parts, text[position:]) if part)


class ReferenceExpander:
    """Expands the templates of one run, and limits the expanded size per node and per graph."""

    def __init__(self, sources: Mapping[str, Any]) -> None:
        self._sources = sources
        self._graph_byte_count = self._node_byte_count = 0

    def expand_template(self, template: Any) -> Any:
        """Expand one node's template. Raises `ValueError` for a missing key or exceeded limit."""
        self._node_byte_count = 0
        return self._expand_value(template)

    def _expand_value(self, template: Any) -> Any:
        if isinstance(template, dict):
            return {key: self._expand_value(item) for key, item in template.items()}
        if isinstance(template, list):
            return [self._expand_value(item) for item in template]
        if isinstance(template, _InterpolatedString):
            return "".join(_format_value(self._expand_value(part)) for part in template.parts)
        if not isinstance(template, Reference):
            return template
        value = template.get_value(self._sources)
        size = _estimate_json_size(value, template)
        self._node_byte_count += size
        self._graph_byte_count += size
        for byte_count, max_bytes, scope in (
            (self._node_byte_count, limits.MAX_NODE_EXPANSION_BYTES, "node"),
            (self._graph_byte_count, limits.MAX_GRAPH_EXPANSION_BYTES, "graph"),
        ):
            if byte_count > max_bytes:
                max_mib = max_bytes // limits.MIB
                raise ValueError(f"{template}: the {scope}'s references expand past {max_mib} MiB")
        return value


def _estimate_json_size(value: Any, reference: Reference, depth: int = 0) -> int:
    if isinstance(value, str):
        return 3 + (len(value) if value.isascii() else len(value.encode()))
    if not isinstance(value, dict | list):
        return 8
    if depth >= limits.MAX_NESTING_DEPTH:
        raise ValueError(f"{reference}: nests deeper than {limits.MAX_NESTING_DEPTH} levels")
    items = (*value, *value.values()) if isinstance(value, dict) else value
    return 3 + sum(_estimate_json_size(item, reference, depth + 1) for item in items)


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _describe_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"a mapping of {', '.join(list(value)[:20])[:400] or 'nothing'}"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return "text" if isinstance(value, str) else json.dumps(value)
