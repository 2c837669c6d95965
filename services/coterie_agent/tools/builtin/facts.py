"""The `lookup_fact` tool, which reads the YAML or JSON file named in its config."""

import json
from functools import lru_cache
from pathlib import Path

from coterie._internal.config.parsing import read_document
from coterie._internal.config.validation import StrictModel
from coterie.errors import InvalidInput
from coterie.tools import ToolContext, ToolError, tool
from coterie_agent.tools.builtin.fact_index import (
    MAX_KEY_LENGTH,
    MAX_SUGGESTIONS,
    FactIndex,
    flatten_facts,
)
from coterie_agent.tools.builtin.validation import validate_fields

MAX_RESULT_LENGTH = 20_000


class LookupFactConfig(StrictModel):
    file: str
    """Relative to the team file."""


@tool(repeatable=True)
def lookup_fact(key: str, context: ToolContext) -> str:
    """Look up one stored fact. The key is a few words that name it."""
    if len(key) > MAX_KEY_LENGTH:
        raise ToolError("The key is too long. Name one fact in a few words.")
    fact = load_fact_index(context).find_fact(key)
    text = fact.value if isinstance(fact.value, str) else json.dumps(fact.value, ensure_ascii=False)
    if len(text) <= MAX_RESULT_LENGTH:
        return f"{fact.key}: {text}"
    if isinstance(fact.value, dict):
        child_keys = ", ".join(
            f"'{fact.key}.{child_key}'" for child_key in list(fact.value)[:MAX_SUGGESTIONS]
        )
        raise ToolError(f"{fact.key!r} holds too many facts. Ask for one, such as {child_keys}")
    return f"{fact.key}: {text[:MAX_RESULT_LENGTH]} [cut short, from {len(text)} characters]"


def load_fact_index(context: ToolContext) -> FactIndex:
    path = context.folder / validate_fields(LookupFactConfig, context.config, "config").file
    try:
        file_stat = path.stat()
        return _load_cached_index(path, (file_stat.st_mtime_ns, file_stat.st_size))
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}") from None
    except InvalidInput as error:
        raise ToolError(str(error)) from None


@lru_cache(maxsize=4)
def _load_cached_index(path: Path, _version: tuple[int, int]) -> FactIndex:
    """`_version` is part of the cache key, so that a modified file is read again."""
    mapping = read_document(path)
    if not isinstance(mapping, dict) or not any(flatten_facts(mapping, ())):
        raise ToolError(f"{path}: should map keys to facts, as in `opening year: 1998`")
    return FactIndex(mapping)
