"""Parses the notations in which models give the file name of a fenced code block."""

import re
from dataclasses import dataclass

_MAX_LABEL_LENGTH = 400
_PATH = r"""(?P<name>[^\s`*"'<>|()\[\],=：]+?)"""
_PREFIX = r"(?P<prefix>(?:(?:updated|new|revised) )?(?:file ?name|file|path|文件名?) ?\d* ?[:：] *)"

_NAME_ATTRIBUTE = re.compile(
    r"""\b(?:title|file|filename|name|path) ?[=:] ?(?:"([^"]+)"|'([^']+)'|([^\s}]+))""", re.I
)
_LABEL = re.compile(
    rf"[#>+=\- ]*(?:\d+[.)] +)?{_PREFIX}?{_PATH}(?: *[:：]| +[-–—(].*|: .*| +[=#]+)?", re.I
)
_TITLED_LABEL = re.compile(rf"(?:#+ |\d+[.)] ).*(?:[:：] *|\(| [-–—] ){_PATH}\)?:?")
_SENTENCE = re.compile(rf".*\s\(?{_PATH}\)?(?: file)? ?[:：]")
_SNIPPET_KEYWORDS = re.compile(
    r"\b(us(e|age|ing)|run(ning)?|example|import|output|add|append|change|replace|snippet)\b", re.I
)
_COMMENT = re.compile(rf"(?:#|//|--|/\*|<!--) *{_PREFIX}?{_PATH} *(?:\*/|-->)?", re.I)
_FILE_NAME = re.compile(
    r".*\.[A-Za-z][\w-]*|(.*/)?(Dockerfile|Makefile|Procfile|LICENSE)|[/~].*/.*"
)

_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".env", ".example", "Makefile", "Dockerfile", "Procfile")
_SUFFIXES_BY_LANGUAGE = {
    **dict.fromkeys(("bash", "sh", "shell", "zsh"), _SHELL_SUFFIXES),
    **dict.fromkeys(("python", "python3", "py"), (".py", ".pyi", ".pyw")),
    **dict.fromkeys(("console", "output", "pycon"), (".log",)),
    "diff": (".diff", ".patch"),
}
"""A block in one of these languages is a file only if its name has one of these suffixes.

Otherwise it refers to the file, as does a shell command that runs it.
"""


@dataclass(frozen=True)
class FileLabel:
    file_name: str
    prefix: str
    """The text before the name, without digits. A model uses one prefix for all its labels."""


def parse_language(info_string: str) -> str:
    return re.split(r"[\s:{]", info_string, maxsplit=1)[0].lower()


def find_name_in_info_string(info_string: str) -> str | None:
    """Match `python title="a.py"`, `python:a.py`, `python a.py` or `a.py`."""
    if len(info_string) > _MAX_LABEL_LENGTH:
        return None
    if attribute := _NAME_ATTRIBUTE.search(info_string):
        return "".join(attribute.groups(""))
    words = re.sub(r"^\w\w+:", "", info_string).split()
    return next((word for word in words[:2] if _FILE_NAME.fullmatch(word)), None)


def parse_label(line: str) -> FileLabel | None:
    """Match `### a.py`, `**File: a.py**`, `1. a.py (the parser)` or `## Tests (a.py)`."""
    return _match_label(line, _LABEL) or _match_label(line, _TITLED_LABEL)


def find_name_in_sentence(line: str) -> str | None:
    """Match `Here is the new a.py:`, but not `Add this to a.py:`."""
    label = None if _SNIPPET_KEYWORDS.search(line) else _match_label(line, _SENTENCE)
    return label.file_name if label else None


def find_name_in_comment(line: str) -> str | None:
    """Match `# a.py` or `<!-- file: a.html -->`."""
    match = _COMMENT.fullmatch(line.strip()) if len(line) <= _MAX_LABEL_LENGTH else None
    if match and _FILE_NAME.fullmatch(match["name"]) and not re.match(r"!|\w+://", match["name"]):
        return match["name"]
    return None


def matches_language(file_name: str, language: str) -> bool:
    return file_name.endswith(_SUFFIXES_BY_LANGUAGE.get(language, ""))


def _match_label(line: str, pattern: re.Pattern[str]) -> FileLabel | None:
    if len(line) > _MAX_LABEL_LENGTH:
        return None
    unformatted_line = " ".join(re.sub(r"[`*\"']", "", line.replace("\\_", "_")).split())
    match = pattern.fullmatch(unformatted_line)
    if not match or not (match.groupdict().get("prefix") or _FILE_NAME.fullmatch(match["name"])):
        return None
    if "://" in match["name"]:
        return None
    return FileLabel(match["name"], re.sub(r"\d", "", line.partition(match["name"])[0]))
