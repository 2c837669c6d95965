"""Bounds the rows and bytes that one query loads."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from coterie._internal import limits

ItemT = TypeVar("ItemT")

MAX_PAGE_ROWS = 1000
MAX_PAGE_BYTES = 2 * limits.MIB
"""A page ends with the row that reaches this size."""


def split_into_pages(
    items: Iterable[ItemT], get_size: Callable[[ItemT], int]
) -> Iterator[list[ItemT]]:
    page: list[ItemT] = []
    byte_count = 0
    for item in items:
        page.append(item)
        byte_count += get_size(item)
        if byte_count >= MAX_PAGE_BYTES or len(page) == MAX_PAGE_ROWS:
            yield page
            page, byte_count = [], 0
    if page:
        yield page
