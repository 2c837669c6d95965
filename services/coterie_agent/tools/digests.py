"""Digests of a tool's config, params, schema and source, to which an approval is bound."""

import ast
import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any


class ToolVersion:
    """The source includes every module in `team_directory` that `source_files` import."""

    def __init__(
        self, config: Any, schema: Any, source_files: Sequence[Path], team_directory: Path
    ) -> None:
        self._config, self._schema = config, _sort_lists(schema)
        self._source_files, self._team_directory = source_files, team_directory
        self._loaded_sources = set(_hash_sources(source_files, team_directory))

    def compute_digests(self, params: str) -> dict[str, str]:
        # A module that the tool imports late is read from disk then, so both versions count.
        current_sources = _hash_sources(self._source_files, self._team_directory)
        parts = {
            "config": self._config,
            "params": params,
            "schema": self._schema,
            "source": sorted(self._loaded_sources.union(current_sources)),
        }
        return {
            name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:32]
            for name, part in parts.items()
        }


def _sort_lists(value: Any) -> Any:
    """An enum or a default that comes from a set has a different order in each process."""
    if isinstance(value, dict):
        return {key: _sort_lists(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(json.dumps(_sort_lists(item), sort_keys=True) for item in value)
    return value


def _hash_sources(source_files: Iterable[Path], team_directory: Path) -> Iterator[str]:
    pending, seen = list(source_files), set()
    while pending:
        path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        try:
            content = path.read_bytes()
        except OSError:
            continue  # Most candidates, such as an installed package's name, are not files here.
        digest, imported_paths = _analyze_source(content, path, team_directory)
        pending += imported_paths
        yield digest


@functools.lru_cache(maxsize=256)
def _analyze_source(content: bytes, path: Path, team_directory: Path) -> tuple[str, set[Path]]:
    """Python is normalized, so that an edit of comments or formatting is not a change."""
    imported_paths = set()
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            module = ast.parse(content)
            content = ast.unparse(module).encode()
            imported_paths = set(_iter_imported_paths(module, path, team_directory))
    return hashlib.sha256(content).hexdigest(), imported_paths


def _iter_imported_paths(module: ast.Module, path: Path, team_directory: Path) -> Iterator[Path]:
    """Yield each path that an import could refer to, including imports inside functions."""
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = node.level, [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            package = path.parents[min(level, len(path.parents)) - 1] if level else team_directory
            for part in filter(None, name.split(".")):
                package /= part
                yield from (package.with_suffix(".py"), package / "__init__.py")
