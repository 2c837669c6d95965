import re

import pytest

from coterie._internal import limits
from tests.support.doc_examples import DOCS_DIRECTORY

README = DOCS_DIRECTORY.parent / "README.md"
MANUAL_PAGES = sorted(DOCS_DIRECTORY.glob("*.md"))
PAGES = [*sorted(README.parent.glob("*.md")), *MANUAL_PAGES]


def read_prose(page):
    return re.sub(r"^```.*?^```$|`[^`\n]*\]\([^`\n]*`", "", page.read_text(), flags=re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", README.read_text()))
    assert listed == {page.name for page in MANUAL_PAGES}


def test_the_docs_state_every_limit():
    page = (DOCS_DIRECTORY / "limits.md").read_text()
    documented = [
        int(number.replace(",", "")) * (limits.MIB if unit else 1)
        for number, unit in re.findall(r"\| ([\d,]+)( MiB)? \|", page)
    ]
    assert documented == [value for name, value in vars(limits).items() if name.startswith("MAX_")]
