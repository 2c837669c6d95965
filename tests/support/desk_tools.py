"""The tools of `ToolTeam`. A test observes and blocks them through files in the team's directory.

Stored journal fixtures refer to this module and its tools by name, so neither can be renamed.
"""

import asyncio
import time
from typing import Literal

from pydantic import BaseModel

from coterie import ToolContext, tool


def _append_to_log(context: ToolContext, name: str, line: str) -> None:
    with (context.folder / f"{name}.log").open("a") as log_file:
        print(line, file=log_file)


def _wait_while_blocked(context: ToolContext, name: str) -> None:
    while (context.folder / f"{name}.hold").exists():
        time.sleep(0.01)


def pay(invoice: str, context: ToolContext) -> str:
    """Pay an invoice."""
    _append_to_log(context, invoice, context.idempotency_key)
    _wait_while_blocked(context, invoice)
    return f"paid {invoice}"


@tool(timeout_seconds=0.2)
def pay_briefly(invoice: str, context: ToolContext) -> str:
    """Pay an invoice, with a short timeout."""
    return pay(invoice, context)


@tool(approval=True)
def refund(invoice: str, context: ToolContext) -> str:
    """Give money back."""
    _append_to_log(context, invoice, context.idempotency_key)
    return f"refunded {invoice}"


@tool(repeatable=True)
def read(invoice: str, context: ToolContext) -> str:
    """Read an invoice."""
    _append_to_log(context, invoice, "read")
    _wait_while_blocked(context, invoice)
    return f"{invoice} is for 12 euros"


@tool(repeatable=True)
async def doze(name: str, context: ToolContext) -> str:
    """Sleep until stopped."""
    _append_to_log(context, name, "asleep")
    try:
        await asyncio.Event().wait()
    finally:
        _append_to_log(context, name, "stopped")
    return "never"


class ShippingAddress(BaseModel):
    city: str
    floor: int = 0


@tool(repeatable=True)
def ship(
    to: ShippingAddress, speed: Literal["slow", "fast"], boxes: list[int] | None = None
) -> dict:
    """Ship boxes."""
    if to.city == "Atlantis":
        raise LookupError("no such city")
    return {"city": to.city, "speed": speed, "weight": sum(boxes or [])}


def post(inputs: dict, context: ToolContext) -> dict:
    return {"text": pay(inputs["invoice"], context)}
