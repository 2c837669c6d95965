"""Locates and loads a team file, including the files that it references."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coterie._internal import limits
from coterie._internal.config.parsing import read_document, read_limited_bytes
from coterie._internal.config.validation import validate_model
from coterie.errors import InvalidInput
from coterie.team.ignored_settings import iter_ignored_settings
from coterie.team.model_inheritance import inherit_model_fields
from coterie.team.models import Model
from coterie.team.module_digests import compute_module_digests
from coterie.team.spec import Team
from coterie.team.variables import iter_variable_errors, unescape_settings

SHIPPED_TEAMS_DIRECTORY = Path(__file__).parent.parent / "teams"
LANGUAGE_CODE_PATTERN = r"[A-Za-z]{2,3}(-\w+)*"


def list_shipped_teams() -> list[str]:
    """List the teams that are installed with Coterie.

    Returns:
        The sorted team names. `load_team` accepts each of them.
    """
    return sorted(path.parent.name for path in SHIPPED_TEAMS_DIRECTORY.glob("*/team.yaml"))


def load_team(team: str | Path) -> Team:
    """Load and validate a team file.

    Args:
        team: The name of a shipped team, the path of a YAML or JSON team file, or the path of a
            directory that contains `team.yaml`, `team.yml` or `team.json`.

    Returns:
        The team, with its model defaults applied to each agent, and each `{file: PATH}` replaced
        by the file's text.

    Raises:
        InvalidInput: The team file, or a file that it references, is missing, invalid or too
            large, or a setting would have no effect. The message names the file and the field.
    """
    path = _resolve_team_path(team)
    document = read_document(path)
    if not isinstance(document, dict):
        raise InvalidInput(f"{path}: should be a mapping with `agents` and `pattern`")
    for field_name in document.keys() & Team.internal_fields:
        raise InvalidInput(f"{path}: unknown field {field_name!r}")
    document.pop("$schema", None)
    try:
        document = unescape_settings(document)
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None
    _restore_env_text(document, path)
    if "model" in document:
        document["model"] = _inline_tool_examples(document["model"], path.parent, f"{path}: model")
    model_defaults = document.get("model") or {}
    validate_model(Model, model_defaults, f"{path}: model")
    if isinstance(document.get("agents"), dict):
        if (agent_count := len(document["agents"])) > limits.MAX_TEAM_AGENTS:
            raise InvalidInput(
                f"{path}: agents: has {agent_count} entries; the limit is {limits.MAX_TEAM_AGENTS}"
            )
        document["agents"] = {
            name: _expand_agent(entry or {}, model_defaults, path.parent, f"{path}: agents.{name}")
            for name, entry in document["agents"].items()
        }
    document["name"] = document.get("name") or derive_team_name(path.stem) or "team"
    loaded_team = validate_model(Team, document | {"path": path.absolute()}, str(path))
    if len(loaded_team.model_dump_json(exclude_unset=True)) > limits.MAX_DOCUMENT_BYTES:
        max_mib = limits.MAX_DOCUMENT_BYTES // limits.MIB
        raise InvalidInput(f"{path}: is larger than {max_mib} MiB including its referenced files")
    for message in itertools.chain(
        iter_ignored_settings(loaded_team), iter_variable_errors(loaded_team)
    ):
        raise InvalidInput(f"{path}: {message}")
    return loaded_team.model_copy(update={"module_digests": compute_module_digests(loaded_team)})


def derive_team_name(text: str) -> str:
    """Convert a file or directory name to a valid team name, or to an empty string."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-_")[:40]


def find_team_file(directory: Path) -> Path:
    """Return the team file in `directory`, or the default path if it has none."""
    candidates = [directory / f"team.{suffix}" for suffix in ("yaml", "yml", "json")]
    return next(filter(Path.exists, candidates), candidates[0])


def _resolve_team_path(team: str | Path) -> Path:
    if team in list_shipped_teams():
        return SHIPPED_TEAMS_DIRECTORY / team / "team.yaml"
    if not os.path.lexists(team):
        shipped = ", ".join(list_shipped_teams())
        raise InvalidInput(f"{str(team)[:200]}: is neither a file nor a shipped team ({shipped})")
    path = Path(team)
    return find_team_file(path) if path.is_dir() else path


def _restore_env_text(document: dict[str, Any], path: Path) -> None:
    """Replace each number and boolean in an `env` with its source text, so that `1.10` is kept."""
    entries = list(_iter_entries_with_env(document))
    if any(not isinstance(value, str) for entry in entries for value in entry["env"].values()):
        text_entries = _iter_entries_with_env(read_document(path, scalars_as_text=True))
        for entry, text_entry in zip(entries, text_entries, strict=False):
            entry["env"] = text_entry["env"]


def _iter_entries_with_env(
    parent: dict[str, Any], field_name: str = "agents"
) -> Iterator[dict[str, Any]]:
    """Yield each agent and MCP server that has an `env` mapping."""
    entries = parent.get(field_name)
    for entry in entries.values() if isinstance(entries, dict) else ():
        if isinstance(entry, dict):
            yield from _iter_entries_with_env(entry, "mcp")
            if isinstance(entry.get("env"), dict):
                yield entry


def _expand_agent(
    entry: Any, model_defaults: dict[str, Any], team_directory: Path, location: str
) -> Any:
    """Apply `model_defaults` and inline file references. `validate_model` reports wrong types."""
    if not isinstance(entry, dict):
        return entry
    entry = dict(entry)
    model_overrides = entry.get("model") or {}
    if isinstance(model_overrides, dict) and not entry.get("handler"):
        model_overrides = _inline_tool_examples(
            model_overrides, team_directory, f"{location}.model"
        )
        entry["model"] = inherit_model_fields(model_defaults, model_overrides)
    instructions = _expand_instructions(
        entry.get("instructions"), team_directory, f"{location}.instructions"
    )
    return entry | {"instructions": instructions}


def _inline_tool_examples(model: Any, team_directory: Path, location: str) -> Any:
    if not isinstance(model, dict):
        return model
    model = dict(model)
    if "tool_examples" in model:
        model["tool_examples"] = _inline_file(
            model["tool_examples"], team_directory, f"{location}.tool_examples"
        )
    if isinstance(model.get("fallbacks"), list):
        model["fallbacks"] = [
            _inline_tool_examples(fallback, team_directory, f"{location}.fallbacks.{index}")
            for index, fallback in enumerate(model["fallbacks"])
        ]
    return model


def _expand_instructions(value: Any, team_directory: Path, location: str) -> Any:
    instructions = _inline_file(value, team_directory, location)
    if not isinstance(instructions, dict):
        return instructions
    for language in instructions:
        if not re.fullmatch(LANGUAGE_CODE_PATTERN, str(language)):
            raise InvalidInput(f"{location}: {language!r} is neither `file` nor a language code")
    return {
        language.lower(): _inline_file(text, team_directory, f"{location}.{language}")
        for language, text in instructions.items()
    }


def _inline_file(value: Any, team_directory: Path, location: str) -> Any:
    """Return the file's text if `value` is `{file: PATH}`, and otherwise `value`."""
    if not (isinstance(value, dict) and value.keys() == {"file"}):
        return value
    path = team_directory / str(value["file"])
    try:
        return "\n".join(read_limited_bytes(path).decode("utf-8-sig").splitlines()).strip()
    except UnicodeDecodeError:
        raise InvalidInput(f"{location}: {path} is not UTF-8 text") from None
    except InvalidInput as error:
        raise InvalidInput(f"{location}: {error}") from None
