"""Finds the enum value that a model wrote with other formatting, such as `**data analyst**`.

A sign or a symbol is never added or removed, since `O`, `O-` and `O+` are different values.
"""

import re
from collections.abc import Iterator, Sequence

from coterie._internal.names import normalize_name

_LETTER = r"[^\W\d_]"
# Each pattern's group `value` is the text without one layer of formatting.
_FORMATTING_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"""(\*\*|[*_`'"])(?P<value>.+)\1[.。]?""",
        r"“(?P<value>.+)”[.。]?",
        r"(?:[-#>]+ )?(\*{0,2})(role|agent|name|member|(next )?speaker)"
        r"(\1 ?[:：]|[:：]\1)(?P<value>.+)",
        rf"@(?P<value>{_LETTER}.*)",
        rf"(?=.*{_LETTER})(?P<value>.+)[.。]",
        rf"(?=.*{_LETTER}{{2}})(?P<value>.+)!",
    )
]
# Before a digit, a hyphen can be a sign. It is one in `UTC-1`, but not in `worker-1`.
_WORD_SEPARATOR = re.compile(
    rf"(?<=[^\W_])(?:\s+|\\?_)(?=[^\W_])"
    rf"|(?<={_LETTER})(?: - |\\?-)(?={_LETTER})|(?<={_LETTER}{{4}})-(?=\d)"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[A-Za-z]{2})(?=[A-Z][a-z])")
_NUMBER_BOUNDARY = re.compile(rf"(?<={_LETTER})(?=\d)")


def find_enum_value(text: str, enum_values: Sequence[str]) -> str | None:
    """Return `None` unless exactly one of `enum_values` differs from `text` only in formatting."""
    for candidate in _iter_unformatted(text):
        if candidate in enum_values:
            return candidate
        if matches := {value for value in enum_values if _has_same_words(candidate, value)}:
            return matches.pop() if len(matches) == 1 else None
    return None


def _iter_unformatted(text: str) -> Iterator[str]:
    yield (text := text.strip())
    for pattern in _FORMATTING_PATTERNS:
        if match := pattern.fullmatch(text):
            yield from _iter_unformatted(match["value"])
            return


def _has_same_words(first: str, second: str) -> bool:
    first, second = _separate_words(first), _separate_words(second)
    if _is_case_significant(first, second):
        return first == second
    return bool(_list_spellings(first) & _list_spellings(second))


def _separate_words(text: str) -> str:
    return _NUMBER_BOUNDARY.sub(" ", _WORD_SEPARATOR.sub(" ", normalize_name(text)))


def _list_spellings(words: str) -> set[str]:
    return {words.lower(), _CAMEL_CASE_BOUNDARY.sub(" ", words).lower()}


def _is_case_significant(*texts: str) -> bool:
    """Case distinguishes symbols (`1m`, `1M`; `Mb`, `MB`; `mHz`, `MHz`), but not `qa` and `QA`."""
    letter_count = sum(map(str.isalpha, texts[0]))
    if any(map(str.islower, texts)):
        return letter_count < 2
    has_word_case = all(text.isupper() or text.istitle() for text in texts)
    return letter_count < (3 if has_word_case else 5)
