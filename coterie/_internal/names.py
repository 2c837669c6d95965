"""The names of teams, agents and MCP servers, which may be in any script."""

import hashlib
import re
import unicodedata

MAX_NAME_LENGTH = 40
NAME_RULE = f"1 to {MAX_NAME_LENGTH} letters, digits, '-' and '_', starting with a letter or digit"

_INITIAL_CATEGORIES = ("Lu", "Ll", "Lt", "Lm", "Lo", "Nd", "Nl")
_MARK_CATEGORIES = ("Mn", "Mc")
# The letters and marks with the Unicode property Default_Ignorable_Code_Point have no glyph.
_INVISIBLE_CHARACTER = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
# With its digest, the ASCII form of a team and of an agent fit in one DNS label together.
_MAX_ASCII_PREFIX_LENGTH = 20


def normalize_name(name: str) -> str:
    """Return the NFC form, in which names are stored and compared."""
    return unicodedata.normalize("NFC", name)


def is_valid_name(name: str) -> bool:
    """`name` must be normalized."""
    return (
        0 < len(name) <= MAX_NAME_LENGTH
        and unicodedata.category(name[0]) in _INITIAL_CATEGORIES
        and all(map(_is_name_character, name))
    )


def build_ascii_name(name: str) -> str:
    """Return a distinct form for hosts, variables and files. An ASCII name is its own form."""
    if name.isascii():
        return name
    unaccented_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    prefix = "-".join(re.findall("[a-z0-9]+", unaccented_name.lower()[:_MAX_ASCII_PREFIX_LENGTH]))
    return f"{prefix or 'u'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _is_name_character(character: str) -> bool:
    is_alphanumeric = unicodedata.category(character) in _INITIAL_CATEGORIES + _MARK_CATEGORIES
    return character in "-_" or (is_alphanumeric and not _INVISIBLE_CHARACTER.match(character))
