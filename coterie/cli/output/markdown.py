"""Renders a model's Markdown on a terminal without dropping any of its text."""

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console
from rich.markdown import Markdown
from rich.segment import Segment, Segments

from coterie.cli.output.terminal import escape_control_characters


def print_markdown(console: Console, text: str) -> None:
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    # Rich's default parser drops anything that looks like HTML, such as the <int> of List<int>.
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    markdown.parsed = parser.parse(escape_control_characters(text))
    for block in markdown.parsed:
        _preserve_literal_text(block.children or [])
    # Escaped again, because the parser has decoded entities such as &#13;.
    segments = [
        Segment(escape_control_characters(segment.text), segment.style)
        for segment in console.render(markdown)
    ]
    console.print(Segments(segments))


def _preserve_literal_text(tokens: list[Token]) -> None:
    """Keep line breaks, the asterisks of 2*3*4 and the underscores of __init__."""
    is_literal_stack: list[bool] = []
    previous_character = ""
    for token in tokens:
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type.startswith(("em_", "strong_")):
            if token.nesting > 0:
                in_formula = previous_character.isascii() and (
                    previous_character.isalnum() or previous_character == ")"
                )
                is_literal_stack.append(in_formula or token.markup == "__")
            if is_literal_stack[-1] if token.nesting > 0 else is_literal_stack.pop():
                token.type, token.tag, token.content = "text", "", token.markup
        previous_character = token.content[-1:]
