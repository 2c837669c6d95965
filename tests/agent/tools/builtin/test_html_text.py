import html
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie._internal.limits import MIB
from coterie_agent.tools.builtin.html_text import extract_text

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)

EXPECTED_TEXT = {
    "": "",
    "<!DOCTYPE html><title>Menu</title><p>Fish&nbsp;&amp;\r\n chips": "Menu Fish & chips",
    "<td>1</td><td>2</td>": "1 2",
    "1 < 2 > 0 &lt;b&gt; &amp;lt;": "1 < 2 > 0 <b> &lt;",
    '<a title="1 > 0">link</a>': "link",
    "a<SCRIPT>if (1 > 0) write('<p>x</p>')</script >b": "a b",
    "<noscript><iframe src=x><p>Enable scripts</p></iframe></noscript>": "Enable scripts",
    "<svg><title/><path/></svg><p>text</p>": "text",
    "text<!-- unclosed <p>comment": "text",
    "text<style>p { unclosed": "text",
    'text<a href="unclosed': "text",
    # The fetcher detects binary content by its NUL characters.
    "a\0b": "a\0b",
}


@pytest.mark.parametrize("page", EXPECTED_TEXT)
def test_markup_is_removed(page):
    assert extract_text(page) == EXPECTED_TEXT[page]


def build_element(tag, attribute, children):
    markup = "".join(child_markup for child_markup, _ in children)
    text = "".join(child_text for _, child_text in children)
    return f'<{tag} title="{attribute}">{markup}</{tag}>', f" {text} "


# Each strategy generates pairs of markup and its expected text.
text_nodes = st.text().map(lambda text: (html.escape(text), text))
hidden_nodes = st.builds(
    lambda template, content: (template.format(content), " "),
    st.sampled_from(["<!-- {} -->", "<script>{}</script>", "<STYLE media=all>{}</STYLE>"]),
    st.text("ab <>/&'\"\n"),
)
documents = st.recursive(
    text_nodes | hidden_nodes,
    lambda nodes: st.builds(
        build_element,
        st.sampled_from(["p", "B", "table", "svg", "title", "noscript", "iframe", "x-custom"]),
        st.text("ab <>/='"),
        st.lists(nodes, max_size=4),
    ),
)


@seeded
@given(documents)
def test_a_generated_document_yields_exactly_its_text_nodes(document):
    markup, text = document
    assert extract_text(markup) == " ".join(text.split())


FRAGMENTS = [
    *"<>/!?-=\"'& \n\0aé",
    "<a ",
    "<!--",
    "-->",
    "<script>",
    "</script>",
    "&#",
    "<![CDATA[",
]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_malformed_markup_yields_normalized_text_and_keeps_the_preceding_text(markup):
    text = extract_text(f"<p>first</p>{markup}")
    assert text.split(" ") == text.split()
    assert text.split()[0] == "first"


MALFORMED_PAGES = {
    "unclosed tags": "<a " * (MIB // 3),
    "unclosed comments": "<!-- >" * (MIB // 6),
    "unclosed attribute": '<a b="' + "x>" * (MIB // 2),
    "distinct attributes": "<a " + " ".join(f"a{index:07}" for index in range(MIB // 9)) + ">",
    "unclosed script": "<script>" * (MIB // 8),
    "deep nesting with unmatched end tags": "<div>" * (MIB // 10) + "</b>" * (MIB // 8),
    "long character reference": "&#" + "9" * MIB,
}


@pytest.mark.parametrize("name", MALFORMED_PAGES)
def test_a_malformed_page_does_not_take_quadratic_time(name):
    start = time.process_time()
    extract_text(MALFORMED_PAGES[name])
    assert time.process_time() - start < 5
