"""Corrects a tool call's name and arguments where a malformed one has only one meaning.

Any other call is left as it is. The executor refuses it, and the model is told why.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import orjson

_NAMESPACE = re.compile(r"^(functions?|tools?|default_api)[.:/]")
_NAME_SUFFIX = re.compile(r"(<\|.*|\(\)|:\d+)$", re.DOTALL)
_FENCE = re.compile(r"^```[a-z]*|```$")
_MAX_REPETITIONS = 8
_DECODER = json.JSONDecoder(strict=False)
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
"""The keys under which models write a call's arguments."""


def is_json_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def resolve_tool_name(name: str, wire_names: Mapping[str, str]) -> str:
    """Return the agent's name for the tool that a model called `name`, or else `name`."""
    names_by_alias = {tool: tool for tool in wire_names}
    names_by_alias |= {wire_name: tool for tool, wire_name in wire_names.items()}
    if name in names_by_alias:
        return names_by_alias[name]
    bare_name = _fold_name(_NAMESPACE.sub("", _NAME_SUFFIX.sub("", name.strip(" \t\n\"'`"))))
    matches = {
        tool
        for alias, tool in names_by_alias.items()
        if bare_name in (_fold_name(alias), _fold_name(alias) * 2)
    }
    return matches.pop() if len(matches) == 1 else name


def repair_arguments(arguments: str, parameters: Mapping[str, Any]) -> str:
    """Undo fences, repetition, double encoding, and a wrapper that `parameters` do not declare."""
    try:
        documents = _split_documents(_FENCE.sub("", arguments.strip()).strip())
    except (ValueError, RecursionError):
        return arguments
    # A stream may begin with an empty placeholder for the arguments.
    documents = [(text, value) for text, value in documents if value not in ({}, None, "")]
    if not documents:
        return "{}"
    text, value = documents[0]
    if any(other_value != value for _, other_value in documents):
        return arguments
    if isinstance(value, str) and is_json_object(value):
        return value
    if not isinstance(value, dict):
        return arguments
    wrapper_keys = value.keys() - {"name"}
    declared_names = parameters.get("properties")
    if len(wrapper_keys) == 1 and declared_names and not value.keys() & declared_names:
        key = wrapper_keys.pop()
        if key in ARGUMENT_KEYS and isinstance(value[key], dict):
            return json.dumps(value[key])
    return text


def _split_documents(text: str) -> list[tuple[str, Any]]:
    """Return each consecutive JSON value with its source text."""
    documents: list[tuple[str, Any]] = []
    while text:
        if len(documents) == _MAX_REPETITIONS:
            raise ValueError("too many JSON values")
        value, end = _DECODER.raw_decode(text)
        documents.append((text[:end], value))
        text = text[end:].lstrip()
    return documents


def _fold_name(name: str) -> str:
    return name.strip().casefold().replace("-", "_")
