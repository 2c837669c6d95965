"""The `echo` and `sum` handlers."""

import math
from fractions import Fraction
from typing import Any

from coterie.tools import ToolContext, ToolError, tool


@tool(repeatable=True)
async def echo(inputs: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Return the inputs and the node's params."""
    return {"echo": inputs, "params": dict(context.params)}


@tool(repeatable=True)
def sum_numbers(inputs: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Return the sum of `inputs["numbers"]`."""
    numbers = inputs.get("numbers")
    if not isinstance(numbers, list):
        raise ToolError("inputs: numbers: should be a list of numbers, such as [1, 2.5]")
    for index, number in enumerate(numbers):
        if not (type(number) is int or (type(number) is float and math.isfinite(number))):
            raise ToolError(f"inputs: numbers.{index}: {repr(number)[:60]} is not a number")
    integer_sum = sum(number for number in numbers if type(number) is int)
    # Sum the decimal representations, so that 0.1 + 0.2 is exactly 0.3.
    if decimals := [Fraction(str(number)) for number in numbers if type(number) is float]:
        try:
            return {"sum": float(sum(decimals, integer_sum)), "params": dict(context.params)}
        except OverflowError:
            raise ToolError("The sum is too large for a JSON number.") from None
    return {"sum": integer_sum, "params": dict(context.params)}
