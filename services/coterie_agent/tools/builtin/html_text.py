"""Converts HTML to plain text, in linear time even for malformed input.

Only a tokenizer is used. Building a tree takes quadratic time on deeply nested elements, and so
does Python 3.11's `html.parser` on unclosed tags and comments.
"""

from collections.abc import Iterator

from turbohtml import Token, Tokenizer, TokenType

_HIDDEN_ELEMENTS = ("script", "style")


def extract_text(html: str) -> str:
    """Return the text outside scripts, styles and comments, with whitespace collapsed.

    Every tag separates words, and character references are decoded.
    """
    fragments = []
    is_hidden = False
    for token in _iter_tokens(html):
        if token.type is not TokenType.TEXT:
            is_hidden = token.type is TokenType.START_TAG and token.tag in _HIDDEN_ELEMENTS
            fragments.append(" ")
        elif not is_hidden:
            fragments.append(token.data or "")
    return " ".join("".join(fragments).split())


def _iter_tokens(html: str) -> Iterator[Token]:
    """Tokenize `html`, treating only the content of `_HIDDEN_ELEMENTS` as raw text."""
    tokenizer = Tokenizer(capture_attributes=False)
    start = 0
    while start < len(html):
        # A chunk ends where a tag can end, so a reset never discards buffered input.
        end = html.find(">", start) + 1 or len(html)
        tokens = list(tokenizer.feed(html[start:end]))
        yield from tokens
        start = end
        # The tokenizer would emit the markup after <noscript>, <iframe> or SVG's <title/> as text.
        if (
            tokens
            and tokens[-1].type is TokenType.START_TAG
            and tokens[-1].tag not in _HIDDEN_ELEMENTS
        ):
            tokenizer.reset()
    yield from tokenizer.close()
