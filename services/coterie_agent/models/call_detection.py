"""Recognizes text that is an attempt at a tool call, in any of the syntaxes that models use."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import orjson

ParameterNames = Mapping[str, frozenset[str]]
"""The names of each tool's parameters, by tool name."""

NAME_KEYS = ("name", "tool", "function", "tool_name", "action", "recipient_name")
JSON_TAG = r"<\|?(?:tool_?calls?|function_?calls?|python_tag)\|?>|\[TOOL_CALLS\]"
_MARKUP = (
    rf"(?i:{JSON_TAG}|<function(?:=| name=)|<start_function_call>|\[TOOL_REQUEST\]|to=functions\."
    r"|<(?:\w{1,20}:)?(?:invoke name=|tool_call|tool_use>|tool_code>)"
    r"|<[|｜]{1,2}(?:tool[▁_]call|DSML)|```tool_(?:code|call))"
)
LEADING_MARKUP = re.compile(rf"^{_MARKUP}", re.MULTILINE)
_CODE = re.compile(r"(```|~~~)(?!tool_).*?(?:\1|\Z)|(?<!`)`[^`\n]++`", re.DOTALL)
_FENCE = re.compile(r"\A```\w*|```\Z")
_XML_TAG = re.compile(r"<([^\s/<>]++)")


def mask_code(text: str) -> str:
    """Replace code blocks and inline code with spaces, so that every index stays valid."""
    return _CODE.sub(lambda code: " " * len(code[0]), text)


def is_whole_call(text: str, tools: ParameterNames) -> bool:
    """Recognize the forms that could be data or code if there were other text around them."""
    text = _FENCE.sub("", text.strip()).strip()
    if text.startswith("<"):
        name, *child_names = _XML_TAG.findall(text) or [""]
        return name in tools and tools[name].issuperset(child_names) and bool(child_names)
    with suppress(orjson.JSONDecodeError):
        if isinstance(value := orjson.loads(text), dict):
            return _is_call_object(value, tools)
    return bool(_compile_patterns(frozenset(tools))[0].fullmatch(text))


def iter_call_indexes(text: str, prose: str, tools: ParameterNames) -> Iterator[int]:
    """Yield the index of each call in `text`. `prose` is the result of `mask_code`."""
    _, anywhere_pattern, prose_pattern = _compile_patterns(frozenset(tools))
    for pattern, searched_text in ((anywhere_pattern, text), (prose_pattern, prose)):
        yield from (match.start() for match in pattern.finditer(searched_text))


def _is_call_object(value: dict[str, object], tools: ParameterNames) -> bool:
    """Match `{"name": TOOL, **arguments}` and `{TOOL: arguments}`."""
    for key, item in value.items():
        # An answer commonly reports the action that was taken.
        if key in NAME_KEYS and key != "action" and isinstance(item, str) and item in tools:
            return tools[item].issuperset(value.keys() - {key})
        if len(value) == 1 and key in tools and isinstance(item, dict):
            return tools[key].issuperset(item)
    return False


@functools.lru_cache(maxsize=16)
def _compile_patterns(tool_names: frozenset[str]) -> tuple[re.Pattern[str], ...]:
    """Return the patterns of a call that is a whole reply, is anywhere, and is outside code."""
    name = rf"(?:(?:functions|default_api)\.)?{_join_alternatives(tool_names)}"
    name_field = rf"""["']{_join_alternatives(NAME_KEYS)}["']\s*+:\s*+["']{name}["']"""
    arguments_key = r"""["'](?:\w{1,10}_)?(?:arg|param|input)\w*+["']"""
    tool_definition = r'\s*:\s*\{\s*"type":\s*"object"'
    json_call = (
        rf"{name_field}\s*+,\s*+{arguments_key}(?!{tool_definition})"
        rf"|\}}\s*+,\s*+{name_field}\s*+\}}"
    )
    # Only syntax lies between a template's tag and the name, and no two words of prose.
    tagged_call = rf"{_MARKUP}(?:(?!\w \w).){{0,100}}?(?<!\w){name}(?!\w)"
    line_call = rf"^[ \t]*+(?:Action: *{name}|\[?{name}(?:\(.*\)| ?\{{.*\}})\]?)[ \t]*+$"
    return (
        re.compile(rf"(?:\[|print\()?{name}\(.*\)\]?", re.DOTALL),
        re.compile(f"{json_call}|{tagged_call}", re.DOTALL),
        re.compile(f"{line_call}|^{_MARKUP}", re.MULTILINE),
    )


def _join_alternatives(words: Collection[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, words))})"
