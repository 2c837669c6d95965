"""Custom tools. The model receives each function's name, docstring and type hints."""

from coterie.tools import ToolContext, ToolError, tool

STOCK = {"mug": 12, "teapot": 3, "spoon": 0}


@tool(repeatable=True)
def stock(item: str) -> int:
    """Count how many of an item are in stock."""
    name = item.strip().lower().removesuffix("s")
    if name not in STOCK:
        raise ToolError(f"the shop has no {item}; it sells {', '.join(STOCK)}")
    return STOCK[name]


@tool(approval=True)
def order(item: str, quantity: int, context: ToolContext) -> str:
    """Order more of an item from the supplier."""
    with (context.folder / "orders.txt").open("a") as orders:
        orders.write(f"{quantity} x {item}\n")
    return f"Ordered {quantity} x {item}."
