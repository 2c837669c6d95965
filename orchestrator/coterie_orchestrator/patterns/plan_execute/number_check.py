"""Finds the numbers in an answer that appear in none of its sources."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

_LIST_MARKER = re.compile(r"^[ \t#*]*\d{1,3}[.)] ", re.MULTILINE)
_NUMBER = re.compile(
    r"(?<![0-9A-Za-z_])(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(\.\d+)?(e[-+]?\d{1,3}(?!\d))?"
    r"(?: ?(thousand|million|billion|trillion|%|percent))?"
)
_EXPONENTS_BY_SUFFIX = {
    "thousand": 3,
    "million": 6,
    "billion": 9,
    "trillion": 12,
    "%": -2,
    "percent": -2,
}
_EXACT_CONTEXT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


def extract_numbers(text: str) -> set[Decimal]:
    """Return the magnitude of each number in `text`, such as `1,500`, `1.5 thousand` or `25%`."""
    return {value for match in _NUMBER.finditer(text) for value in _iter_values(match)}


def find_unsupported_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """Return the numbers in `answer` that are not in `sources`, even after rounding.

    The markers of a numbered list are ignored.
    """
    source_values = sorted(value for text in sources for value in extract_numbers(text))
    return [
        match[0]
        for match in _NUMBER.finditer(_LIST_MARKER.sub("", answer))
        if not any(_is_rounded_from(value, source_values) for value in _iter_values(match))
    ]


def _iter_values(match: re.Match[str]) -> Iterator[Decimal]:
    """Yield the number as written, and also scaled by its suffix if it has one."""
    value = Decimal("".join(match.groups("")[:3]).replace(",", ""))
    yield value
    if suffix := match[4]:
        yield value.scaleb(_EXPONENTS_BY_SUFFIX[suffix], _EXACT_CONTEXT)


def _is_rounded_from(value: Decimal, sorted_values: list[Decimal]) -> bool:
    tolerance = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1, _EXACT_CONTEXT)
    index = bisect_left(sorted_values, _EXACT_CONTEXT.subtract(value, tolerance))
    if index == len(sorted_values):
        return False
    return sorted_values[index] <= _EXACT_CONTEXT.add(value, tolerance)
