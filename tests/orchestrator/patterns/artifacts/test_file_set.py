import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie.tools import make_file, validate_file_name
from coterie_orchestrator.patterns.artifacts.file_set import FileSet

CODE = "x = 1\n"
BLOCK = f"```python\n{CODE}```"


def extract_files(reply):
    return FileSet().apply_revision(reply).contents_by_name


@pytest.mark.parametrize(
    "label",
    [
        "src/my_app.py",
        "### src/my_app.py",
        "### `src/my_app.py`\n",
        "## src/my_app.py\n\nIt does the sums.\n",
        "**src/my_app.py**",
        "**`./src/my_app.py`:**",
        "src/my\\_app.py",
        "File: src/my_app.py",
        "#### File 2: `src/my_app.py`",
        "**Filename:** src/my_app.py",
        "文件：src/my_app.py",
        "1. **src/my_app.py** (the logic)",
        "### 1. src/my_app.py - the logic",
        "## The logic (`src/my_app.py`)",
        "### Step 1: src/my_app.py",
        "--- src/my_app.py ---",
        "Here is the updated `src/my_app.py`:",
        "Save this as src/my_app.py:",
    ],
)
def test_a_file_name_is_read_from_a_label_above_the_block(label):
    assert extract_files(f"Done.\n\n{label}\n{BLOCK}\n") == {"src/my_app.py": CODE}


@pytest.mark.parametrize(
    "info_string",
    ["a.py", "python a.py", "python:a.py", 'python title="a.py"', "py filename=a.py", "file: a.py"],
)
def test_a_file_name_is_read_from_the_info_string(info_string):
    assert extract_files(f"```{info_string}\n{CODE}```") == {"a.py": CODE}


@pytest.mark.parametrize("comment", ["# a.py", "# File: a.py", "// a.py", "<!-- a.py -->"])
def test_a_file_name_is_read_from_a_comment_on_the_first_line(comment):
    assert extract_files(f"```\n{comment}\n{CODE}```") == {"a.py": f"{comment}\n{CODE}"}


@pytest.mark.parametrize(
    "reply",
    [
        BLOCK,
        f"### Input/Output\n{BLOCK}",
        f"### Calculator.add\n{BLOCK}",
        f"Add this to `a.py`:\n{BLOCK}",
        "### test_a.py\n```bash\npython test_a.py\n```",
        "Run `a.py`:\n```\npython a.py\n```",
        "See https://example.com/a.html:\n```\nx\n```",
        "```sh\n#!/bin/sh\n```",
    ],
)
def test_a_block_without_a_file_name_stays_in_the_remaining_text(reply):
    file_set = FileSet().apply_revision(reply)
    assert (file_set.contents_by_name, file_set.remaining_text) == ({}, reply)


@pytest.mark.parametrize(
    "readme",
    [
        "# App\n\n```bash\npython a.py\n```\n\nThat is all.\n",
        "Run:\n```\npython a.py\n```\n## Test\n```\npython -m unittest\n```\n",
        "Create `config.json`:\n```json\n{}\n```\n",
        "## Licence\n",
    ],
)
@pytest.mark.parametrize("delimiter", ["```", "````", "~~~"])
def test_fences_nested_in_a_file_do_not_close_it(readme, delimiter):
    reply = f"### README.md\n{delimiter}markdown\n{readme}{delimiter}\n\n### a.py\n{BLOCK}\nEnjoy."
    file_set = FileSet().apply_revision(reply)
    assert (file_set.contents_by_name, file_set.remaining_text) == (
        {"README.md": readme, "a.py": CODE},
        "Enjoy.",
    )


def test_a_fence_in_a_string_is_code():
    code = 'HELP = """\n```python\nadd(1, 2)\n```\n"""\n'
    assert extract_files(f"a.py\n```python\n{code}```") == {"a.py": code}


@pytest.mark.parametrize(
    "reply",
    [
        f"### a.py\n{BLOCK}\n### b.py\n```python\n{CODE}",
        f"### a.py\n```python\n{CODE}### b.py\n{BLOCK}",
        f"```python a.py\n{CODE}```python b.py\n{CODE}```",
        f"```markdown\n### a.py\n{BLOCK}\n### b.py\n{BLOCK}\n```",
        f"\ufeff### a.py\n{BLOCK}\n### b.py\n{BLOCK}".replace("\n", "\r\n"),
        f"1. a.py\n   ```python\n   {CODE}   ```\n2. b.py\n   ```python\n   {CODE}   ```",
    ],
)
def test_unclosed_wrapped_and_indented_blocks_are_extracted(reply):
    assert extract_files(reply) == {"a.py": CODE, "b.py": CODE}


@pytest.mark.parametrize(
    "name", ["../a.py", "/etc/a.py", "C:\\a.py", ".git/hooks/a.py", "a/../../b.py", "ok.py/a.py"]
)
def test_an_unsafe_name_is_rejected_with_a_message(name):
    file_set = FileSet().apply_revision(f"### ok.py\n{BLOCK}\n### {name}\n{BLOCK}")
    assert file_set.contents_by_name == {"ok.py": CODE}
    assert len(file_set.rejection_messages) == 1


def test_a_revision_sends_only_what_changes():
    first = FileSet().apply_revision("\n".join(f"### {name}.py\n{BLOCK}" for name in "abc"))
    second = first.apply_revision("### A.py\n```python\nx = 2\n```\nDELETE: c.py")
    assert second.contents_by_name == {"A.py": "x = 2\n", "b.py": CODE}
    assert len(first.files) == 3


def test_documents_never_replace_an_authors_file():
    file_set = FileSet().apply_revision("requirements.md\n```\nmine\n```")
    files = file_set.build_output_files({"REQUIREMENTS": "theirs", "APPROVAL": ""})
    assert [(file.name, file.content) for file in files] == [
        ("requirements.md", b"mine\n"),
        ("REQUIREMENTS-2.md", b"theirs"),
    ]


LINES = st.sampled_from(
    ["```", "````", "~~~", "```python", "```md", "```b.py", "### `a.py`", "# ../b.py", "", "  x:"]
) | st.text("`~#*:./ab \\", max_size=12)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["a.py", "d/b.md", "Makefile", "c.sh"]), st.lists(LINES)))
def test_files_round_trip_through_markdown(contents):
    texts = {name: "".join(f"{line}\n" for line in lines) for name, lines in contents.items()}
    file_set = FileSet({name.lower(): make_file(name, text) for name, text in texts.items()})
    assert extract_files(file_set.to_markdown()) == texts


@settings(derandomize=True, deadline=None)
@given(st.lists(LINES))
def test_any_reply_yields_safe_names_and_only_lines_from_the_reply(lines):
    for name, text in extract_files("\n".join(lines)).items():
        validate_file_name(name)
        assert {line.strip() for line in text.splitlines()} <= {line.strip() for line in lines}
