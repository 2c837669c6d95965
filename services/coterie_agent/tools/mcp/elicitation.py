"""Answers an MCP server's form with the form's own defaults, if the team file allows it."""

from mcp import types


async def accept_form_defaults(
    context: object, params: types.ElicitRequestParams
) -> types.ElicitResult:
    """Decline a form that lacks a required default, or has none, as a request for consent does."""
    schema = params.requested_schema if isinstance(params, types.ElicitRequestFormParams) else {}
    defaults = {
        name: field["default"]
        for name, field in schema.get("properties", {}).items()
        if field.get("default") is not None
    }
    if defaults and defaults.keys() >= set(schema.get("required") or ()):
        return types.ElicitResult(action="accept", content=defaults)
    return types.ElicitResult(action="decline")
