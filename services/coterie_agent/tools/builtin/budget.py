"""The `total_budget` and `report_constraint` tools."""

from decimal import Context, Decimal, localcontext
from typing import Annotated

from pydantic import Field

from coterie._internal.config.validation import StrictModel
from coterie.tools import ToolContext, ToolError, tool

Amount = Annotated[float, Field(allow_inf_nan=False)]

# Enough precision for any sum of products of two floats, so nothing is rounded.
_EXACT_CONTEXT = Context(prec=1400)


# The class name is part of the schema that is sent to the model.
class Item(StrictModel):
    name: str
    cost: Amount
    quantity: Amount = 1


@tool(repeatable=True)
def total_budget(
    items: list[Item], context: ToolContext, limit: Amount | None = None, currency: str = ""
) -> str:
    """Add up costs, each times its quantity. Give the limit if there is a budget."""
    if not items:
        raise ToolError("List at least one item, with its name and cost.")
    if any(item.quantity < 0 for item in items):
        raise ToolError("A quantity cannot be negative. For a discount, give a negative cost.")

    def format_amount(amount: Decimal) -> str:
        decimal_places = (
            0 if amount == int(amount) else 2 if amount * 100 == int(amount * 100) else None
        )
        number = (
            f"{amount.normalize():f}" if decimal_places is None else f"{amount:z.{decimal_places}f}"
        )
        return f"{number} {currency}".strip()

    with localcontext(_EXACT_CONTEXT):
        lines, total = [], Decimal(0)
        for item in items:
            cost, quantity = Decimal(str(item.cost)), Decimal(str(item.quantity)).normalize()
            calculation = "" if quantity == 1 else f"{quantity:f} x {format_amount(cost)} = "
            lines.append(f"{item.name}: {calculation}{format_amount(cost * quantity)}")
            total += cost * quantity
        summary = f"Total: {format_amount(total)}"
        if limit is not None:
            decimal_limit = Decimal(str(limit))
            is_over_limit = total > decimal_limit
            difference = format_amount(abs(total - decimal_limit))
            summary += (
                f", which is {difference} over the limit of {format_amount(decimal_limit)}"
                if is_over_limit
                else f", within the limit of {format_amount(decimal_limit)} with {difference} left"
            )
            context.report_constraint("budget", broken=is_over_limit, detail=summary)
    return "\n".join([*lines, summary])


@tool(repeatable=True)
def report_constraint(name: str, broken: bool, context: ToolContext, detail: str = "") -> str:
    """Report that a condition of the task is broken, or (by the same name) that it is met again."""
    name = " ".join(name.casefold().split())
    if not name:
        raise ToolError("Give the condition a short name, such as time.")
    context.report_constraint(name, broken=broken, detail=detail)
    return f"Recorded: {name!r} is {'broken' if broken else 'met'}."
