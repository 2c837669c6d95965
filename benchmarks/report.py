"""Prints measurements as Markdown tables."""

import sys
from collections.abc import Mapping, Sequence

Metrics = dict[str, float]
"""Values keyed by column heading."""


def print_table(
    title: str, rows: Mapping[str, Metrics], ratios: Sequence[tuple[str, str, str]] = ()
) -> None:
    """Print `rows`, and then each of `ratios`: (column, numerator row, denominator row)."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(_format_number(row.get(column)) for column in columns)} |")
    print()
    for column, numerator, denominator in ratios:
        ratio = rows[numerator][column] / rows[denominator][column]
        print(f"- {column}, {numerator} / {denominator}: {ratio:.2f}")
    sys.stdout.flush()


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"
