"""Finds the fact that an approximate key refers to, and rejects ambiguous keys."""

import difflib
import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from coterie.tools import ToolError

MAX_KEY_LENGTH = 300
MAX_SUGGESTIONS = 8

_STOP_WORDS = frozenset(
    re.split(" ", "a an the of at in for s what which who how is are does do has have there")
)
_COUNT_TERM = "number"
_SYNONYMS = {"many": _COUNT_TERM, "count": _COUNT_TERM, "num": _COUNT_TERM}
_COUNT_TERMS = frozenset({_COUNT_TERM, "total"})
# These give a fact's unit or period, not its subject. The key in the result includes them.
_MEASURE_TERMS = frozenset(
    re.split(" ", "annual yearly monthly weekly daily average current dollar euro usd eur")
)
_DIRECTION_TERMS = frozenset({"to", "from", "per", "than", "by", "into"})


@dataclass(frozen=True, slots=True)
class Fact:
    """A leaf value or a nested mapping, with its path in the facts file."""

    path: tuple[str, ...]
    value: Any
    normalized_path: str
    normalized_last_key: str
    terms: tuple[str, ...]
    """The terms of the whole path, in order."""
    last_key_terms: frozenset[str]

    @property
    def key(self) -> str:
        return ".".join(self.path)


class FactIndex:
    def __init__(self, mapping: dict[Any, Any]) -> None:
        self._facts = list(flatten_facts(mapping, ()))
        leaves = [fact for fact in self._facts if not isinstance(fact.value, dict)]
        term_counts = Counter(term for fact in leaves for term in set(fact.terms))
        # A query may omit terms that over half of the keys contain, such as a company's name.
        common_terms = {term for term, count in term_counts.items() if 2 * count > len(leaves)}
        self._optional_terms = _COUNT_TERMS | _MEASURE_TERMS | common_terms

    def find_fact(self, key: str) -> Fact:
        matches = next(filter(None, self._iter_matches(key)), [])
        if len(matches) == 1:
            return matches[0]
        problem = "Several facts match" if matches else "No fact matches"
        suggestions = ", ".join(
            repr(fact.key[:MAX_KEY_LENGTH]) for fact in self._find_closest_facts(key, matches)
        )
        raise ToolError(f"{problem} {key!r}. If one of these keys is meant, use it: {suggestions}")

    def _iter_matches(self, key: str) -> Iterator[list[Fact]]:
        """Yield the matches of each strategy, from the strictest to the loosest."""
        yield [fact for fact in self._facts if fact.key == key]
        if normalized_key := _normalize_key(key):
            yield [fact for fact in self._facts if fact.normalized_path == normalized_key]
            yield [fact for fact in self._facts if fact.normalized_last_key == normalized_key]
        terms = _extract_terms(key)
        candidates = [fact for fact in self._facts if self._matches_terms(terms, fact)]
        yield [fact for fact in candidates if set(fact.terms) == set(terms)]
        yield candidates
        if _COUNT_TERMS.intersection(terms):
            subject_terms = tuple(term for term in terms if term not in _COUNT_TERMS)
            yield [
                fact
                for fact in self._facts
                if _is_count(fact.value) and self._matches_terms(subject_terms, fact)
            ]

    def _matches_terms(self, terms: tuple[str, ...], fact: Fact) -> bool:
        """Whether all `terms` are in the path, and include the last key's significant terms."""
        significant_terms = (
            fact.last_key_terms - _COUNT_TERMS - _MEASURE_TERMS or fact.last_key_terms
        )
        if significant_terms.isdisjoint(terms) or not set(terms) <= set(fact.terms):
            return False
        if not fact.last_key_terms.difference(terms) <= self._optional_terms:
            return False
        # Order matters with a direction term: "euros to dollars" is not "dollars to euros".
        remaining_terms = iter(fact.terms)
        return _DIRECTION_TERMS.isdisjoint(fact.terms) or all(
            term in remaining_terms for term in terms
        )

    def _find_closest_facts(self, key: str, matches: list[Fact]) -> list[Fact]:
        terms = set(_extract_terms(key))
        matcher = difflib.SequenceMatcher(b=_normalize_key(key))

        def score_similarity(fact: Fact) -> float:
            matcher.set_seq1(fact.normalized_last_key[:MAX_KEY_LENGTH])
            return len(terms.intersection(fact.terms)) + matcher.quick_ratio()

        return heapq.nlargest(MAX_SUGGESTIONS, matches or self._facts, key=score_similarity)


def flatten_facts(mapping: dict[Any, Any], parent_path: tuple[str, ...]) -> Iterator[Fact]:
    for key, value in mapping.items():
        if value is None:
            continue
        path = (*parent_path, str(key))
        joined_path = " ".join(path)
        yield Fact(
            path,
            value,
            normalized_path=_normalize_key(joined_path),
            normalized_last_key=_normalize_key(path[-1]),
            terms=_extract_terms(joined_path),
            last_key_terms=frozenset(_extract_terms(path[-1])),
        )
        if isinstance(value, dict):
            yield from flatten_facts(value, path)


def _is_count(value: Any) -> bool:
    """Whether `value` can answer a "how many" query."""
    return type(value) in (int, float, list, dict) or str(value)[:1].isdecimal()


def _split_words(text: str) -> list[str]:
    """Drop case and punctuation, except what distinguishes C++ from C#, and -5 from 5."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text)).casefold()
    text = re.sub(r"(?<!\w)-(?=\d)", "−", text)
    return "".join(
        " " if unicodedata.category(character)[0] in "PZC" and character not in "#%" else character
        for character in text
    ).split()


def _normalize_key(text: str) -> str:
    """Concatenate the words. Adjacent numbers stay separate, so that 1.5 differs from 15."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(_split_words(text)))


def _extract_terms(text: str) -> tuple[str, ...]:
    """Return the singular of each word except stop words. A number such as 1.5 is one term."""
    words = re.sub(r"(?<=\d) (?=\d)", ".", " ".join(_split_words(text))).split()
    # A trailing "a" is a name and not a stop word, as in "plan A".
    significant_words = [
        word for word in words if word not in _STOP_WORDS or word == "a" == words[-1]
    ]
    return tuple(_SYNONYMS.get(word) or _singularize_word(word) for word in significant_words)


def _singularize_word(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?<!s)s$", "", re.sub(r"(?<=\w\w)ies$", "y", word))
