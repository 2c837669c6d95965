"""Imports a function from a module in a team file's directory."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from coterie.errors import InvalidInput


def load_function(directory: Path, reference: str) -> Callable[..., Any]:
    module_name, _, function_name = reference.partition(":")
    # Appended, so that a user's `email.py` cannot shadow the standard library's.
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    try:
        module = importlib.import_module(_resolve_module_name(directory, module_name))
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"cannot import {module_name}: {format_user_exception(error, directory)}"
        ) from None
    function: Callable[..., Any] | None = getattr(module, function_name, None)
    if not callable(function):
        raise InvalidInput(f"module {module_name} has no function {function_name!r}")
    return function


def format_user_exception(error: BaseException, directory: Path) -> str:
    """Format `error` on one line, with its innermost frame that is under `directory`."""
    locations = [
        f" ({Path(frame.filename).relative_to(directory)}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(directory) and "site-packages" not in frame.filename
    ]
    return f"{type(error).__name__}: {error}{''.join(locations[-1:])}"


def _resolve_module_name(directory: Path, module_name: str) -> str:
    """Return a name that imports the module in `directory`, even if another shadows it."""
    top_level_name = module_name.partition(".")[0]
    local_spec = PathFinder.find_spec(top_level_name, [str(directory)])
    if local_spec is None or local_spec.origin is None:
        return module_name
    default_spec = importlib.util.find_spec(top_level_name)
    if default_spec and default_spec.origin == local_spec.origin:
        return module_name
    package = ModuleSpec(f"_team_directory_{sys.path.index(str(directory))}", None, is_package=True)
    package.submodule_search_locations = [str(directory)]
    sys.modules.setdefault(package.name, importlib.util.module_from_spec(package))
    return f"{package.name}.{module_name}"
