"""Untrusted text reaches the terminal complete, and with no control characters."""

import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from coterie.cli.output.markdown import print_markdown
from coterie.cli.output.terminal import escape_control_characters


def render_markdown(markdown):
    console = Console(file=io.StringIO(), width=200)
    print_markdown(console, markdown)
    return console.file.getvalue()


def find_control_characters(text):
    controls = {character for character in text if unicodedata.category(character) == "Cc"}
    return controls - {"\n", "\t"}


@given(st.text())
def test_escaped_text_has_no_control_character(text):
    assert not find_control_characters(escape_control_characters(text))


@given(st.lists(st.sampled_from([*"\x1b\x9b\r\n*_`[]()<>|-#a ", "&#27;", "&#13;", "```", "![a]"])))
def test_rendered_markdown_has_no_control_character(parts):
    assert not find_control_characters(render_markdown("".join(parts)))


@pytest.mark.parametrize("text", ["List<int>", "2*3*4", "__init__", "[red]a[/red]", ":smile:"])
def test_rendered_markdown_loses_no_text(text):
    assert render_markdown(text).strip() == text
