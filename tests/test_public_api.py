"""The names that users import. A change to this list needs an entry in CHANGELOG.md."""

import importlib
import inspect
import pkgutil

import pytest

import coterie

EXPORTS = {
    "coterie": "AsyncClient Client CoterieError ToolContext ToolError tool",
    "coterie.client": "DEFAULT_SERVER AsyncClient Client",
    "coterie.errors": (
        "Conflict CoterieError Forbidden InvalidInput JournalError NotFound Overloaded "
        "Unauthenticated Unavailable"
    ),
    "coterie.launcher": "Stack",
    "coterie.pattern": "Outcome Reply RunContext TurnError",
    "coterie.team": (
        "SHIPPED_TEAMS_DIRECTORY Agent Limits McpServer Model Prices Team Tool "
        "list_shipped_teams load_team"
    ),
    "coterie.testing": "Broken Call Chunks Held HttpError Reply Request Say ScriptedModel chunk",
    "coterie.tools": "ToolContext ToolError make_file tool",
}


@pytest.mark.parametrize("module_name", EXPORTS)
def test_a_module_exports_exactly_its_public_names(module_name):
    module = importlib.import_module(module_name)
    assert sorted(module.__all__) == sorted(EXPORTS[module_name].split())
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_every_other_top_level_module_is_private_or_not_a_library():
    names = {f"coterie.{module.name}" for module in pkgutil.iter_modules(coterie.__path__)}
    unlisted = {name for name in names - EXPORTS.keys() if not name.startswith("coterie._")}
    assert unlisted == {"coterie.cli", "coterie.deploy", "coterie.v1"}


@pytest.mark.parametrize("module_name", EXPORTS)
def test_every_public_class_and_function_has_a_docstring(module_name):
    module = importlib.import_module(module_name)
    exports = [getattr(module, name) for name in module.__all__]
    classes = [export for export in exports if inspect.isclass(export)]
    methods = [
        member
        for public_class in classes
        for name, member in vars(public_class).items()
        if not name.startswith("_")
    ]
    functions = [member for member in (*exports, *methods) if inspect.isfunction(member)]
    # A dataclass without a docstring gets its signature as one.
    undocumented = [
        member.__qualname__
        for member in (*classes, *functions)
        if not member.__doc__ or member.__doc__.startswith(f"{member.__name__}(")
    ]
    assert undocumented == []
