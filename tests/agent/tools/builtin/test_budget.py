import pytest

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.budget import Item, report_constraint, total_budget

ITEMS = [Item(name="hotel", cost=199.9, quantity=3), Item(name="tram", cost=0.1, quantity=3)]


@pytest.mark.parametrize(
    ("limit", "broken", "summary"),
    [
        (600, False, "Total: 600 EUR, within the limit of 600 EUR with 0 EUR left"),
        (599.99, True, "Total: 600 EUR, which is 0.01 EUR over the limit of 599.99 EUR"),
        (0, True, "Total: 600 EUR, which is 600 EUR over the limit of 0 EUR"),
    ],
)
def test_the_budget_constraint_is_reported_whether_broken_or_met(limit, broken, summary):
    context = ToolContext()
    lines = total_budget(ITEMS, context, limit, "EUR").splitlines()
    assert (lines[0], lines[-1]) == ("hotel: 3 x 199.90 EUR = 599.70 EUR", summary)
    assert [
        (constraint.name, constraint.broken, constraint.detail)
        for constraint in context.constraints
    ] == [("budget", broken, summary)]


def test_without_a_limit_nothing_is_reported_and_nothing_is_rounded():
    context = ToolContext()
    items = [Item(name="a", cost=1e30), Item(name="b", cost=0.125)]
    assert total_budget(items, context).endswith(f"Total: {10**30}.125")
    assert not context.constraints


def test_an_empty_item_list_is_rejected():
    with pytest.raises(ToolError, match="at least one item"):
        total_budget([], ToolContext(), 600)


def test_a_constraint_name_ignores_case_and_whitespace():
    context = ToolContext()
    report_constraint("Opening hours", True, context, "Shut on Mondays")
    report_constraint("opening  hours ", False, context)
    reported = [(constraint.name, constraint.broken) for constraint in context.constraints]
    assert reported == [("opening hours", True), ("opening hours", False)]
