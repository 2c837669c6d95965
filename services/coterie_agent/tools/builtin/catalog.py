"""The table of built-ins. A built-in's module is imported only when an agent uses it."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from coterie._internal.limits import MIB
from coterie.tools import ToolContext

BuiltinKind = Literal["tool", "handler"]

_PACKAGE = "coterie_agent.tools.builtin"
_FETCHER_DEFAULTS = {"timeout": 20, "max_bytes": MIB}


@dataclass(frozen=True)
class Builtin:
    name: str
    kind: BuiltinKind
    function: str
    """A `module:function` reference, relative to this package."""
    config_validator: str = "validation:validate_empty_config"
    """A reference to a function that takes a `ToolContext`, and raises `ToolError`."""
    default_config: Mapping[str, Any] = field(default_factory=dict)
    """Applies where the team file sets no value. A request can only lower these limits."""
    related_tool: str = ""
    """For a handler, the equivalent tool, whose config and request limits it inherits."""

    def load_function(self) -> Callable[..., Any]:
        return _import_function(self.function)

    def validate_config(self, context: ToolContext) -> None:
        _import_function(self.config_validator)(context)


BUILTINS = {
    builtin.name: builtin
    for builtin in (
        Builtin("do_math", "tool", "arithmetic:do_math"),
        Builtin("lookup_fact", "tool", "facts:lookup_fact", "facts:load_fact_index"),
        Builtin("weather", "tool", "weather:weather", "weather:parse_config"),
        Builtin("web_search", "tool", "web_search:web_search", "web_search:parse_config"),
        Builtin("total_budget", "tool", "budget:total_budget"),
        Builtin("report_constraint", "tool", "budget:report_constraint"),
        Builtin(
            "data_fetcher",
            "tool",
            "fetcher:data_fetcher",
            "fetcher:parse_config",
            default_config=_FETCHER_DEFAULTS,
        ),
        Builtin("chart_generator", "tool", "chart:chart_generator", "chart:parse_config"),
        Builtin("echo", "handler", "echo_and_sum:echo"),
        Builtin("sum", "handler", "echo_and_sum:sum_numbers"),
        Builtin(
            "http_get",
            "handler",
            "fetcher:http_get",
            "fetcher:parse_config",
            default_config=_FETCHER_DEFAULTS,
            related_tool="data_fetcher",
        ),
        Builtin(
            "chart", "handler", "chart:chart", "chart:parse_config", related_tool="chart_generator"
        ),
        Builtin("run_tests", "handler", "run_tests:run_tests", "run_tests:parse_config"),
    )
}


def get_related_tool(handler_name: str) -> str:
    """Return the `related_tool` of a built-in handler, or an empty string for any other name."""
    builtin = BUILTINS.get(handler_name)
    return builtin.related_tool if builtin else ""


def _import_function(reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(f"{_PACKAGE}.{reference}")
    return function
