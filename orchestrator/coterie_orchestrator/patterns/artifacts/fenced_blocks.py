"""Splits a model's Markdown into prose and fenced code blocks, and finds each block's file name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from coterie_orchestrator.patterns.artifacts.file_labels import (
    FileLabel,
    find_name_in_comment,
    find_name_in_info_string,
    find_name_in_sentence,
    matches_language,
    parse_label,
    parse_language,
)

_FENCE = re.compile(r"( *+)(`{3,}+(?=[^`]*+$)|~{3,}+)(.*)")
_MARKDOWN_LANGUAGES = ("markdown", "md")


@dataclass(frozen=True)
class MarkdownSegment:
    text: str
    file_name: str | None = None
    is_fenced: bool = False


@dataclass(frozen=True)
class _Fence:
    indent: int
    delimiter: str
    info_string: str


def wrap_in_fence(text: str, info_string: str = "") -> str:
    """Return `text` as a code block whose fence is longer than any backtick sequence in it."""
    delimiter = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    newline = "" if text.endswith("\n") or not text else "\n"
    return f"{delimiter}{info_string}\n{text}{newline}{delimiter}"


def split_markdown(text: str, *, unwrap_markdown: bool = True) -> Iterator[MarkdownSegment]:
    """Yield each file without its label and fences, and all other text verbatim.

    With `unwrap_markdown`, an unnamed Markdown block that contains files is split too.
    """
    lines = text.replace("\r\n", "\n").removeprefix("\ufeff").removesuffix("\n").split("\n")
    prose_lines: list[str] = []
    index = 0
    while index < len(lines):
        fence = _parse_fence(lines[index])
        if not fence:
            prose_lines.append(lines[index])
            index += 1
            continue
        start = index + 1
        first_line = lines[start] if start < len(lines) else ""
        file_name, label = _extract_file_name(fence, prose_lines, first_line)
        has_markdown_suffix = (file_name or "").lower().endswith(".md")
        language = parse_language(fence.info_string)
        is_markdown = language in _MARKDOWN_LANGUAGES or has_markdown_suffix
        end, next_index = _find_block_end(lines, start, fence, label, is_markdown)
        content = "".join(f"{_remove_indent(line, fence.indent)}\n" for line in lines[start:end])
        yield MarkdownSegment("\n".join(prose_lines))
        nested_segments = []
        if is_markdown and unwrap_markdown:
            nested_segments = list(split_markdown(content, unwrap_markdown=False))
        if file_name:
            yield MarkdownSegment(content, file_name, is_fenced=True)
        elif any(segment.file_name for segment in nested_segments):
            yield from nested_segments
        else:
            yield MarkdownSegment("\n".join(lines[index:next_index]), is_fenced=True)
        prose_lines, index = [], next_index
    yield MarkdownSegment("\n".join(prose_lines))


def _parse_fence(line: str) -> _Fence | None:
    match = _FENCE.fullmatch(line)
    return _Fence(len(match[1]), match[2], match[3].strip()) if match else None


def _extract_file_name(
    fence: _Fence, prose_lines: list[str], first_line: str
) -> tuple[str | None, FileLabel | None]:
    """Return the block's file name and label. The label's line is removed from `prose_lines`."""
    language = parse_language(fence.info_string)
    nonblank_indexes = [index for index, line in enumerate(prose_lines) if line.strip()]
    label = None
    for index in reversed(nonblank_indexes[-4:]):
        candidate = parse_label(prose_lines[index])
        is_heading = prose_lines[index].startswith("#")
        can_be_label = is_heading or index == nonblank_indexes[-1]
        if candidate and can_be_label and matches_language(candidate.file_name, language):
            label = candidate
            del prose_lines[index]
        if label or is_heading:
            break
    if name := find_name_in_info_string(fence.info_string) or (label.file_name if label else None):
        return name, label
    inferred_names = [
        find_name_in_comment(first_line),
        find_name_in_sentence(prose_lines[nonblank_indexes[-1]]) if nonblank_indexes else None,
    ]
    matching_names = (name for name in inferred_names if name and matches_language(name, language))
    return next(matching_names, None), None


def _find_block_end(
    lines: list[str], start: int, opening: _Fence, label: FileLabel | None, is_markdown: bool
) -> tuple[int, int]:
    """Return the index at which the block's content ends, and the index at which parsing resumes.

    In CommonMark, the first fence with no info string closes a block. But models nest fences of
    equal length, as in a README, and omit the closing fence before the next file.
    """
    depth = 0
    previous_index = start - 1  # The last non-blank line.
    for index in range(start, len(lines)):
        fence = _parse_fence(lines[index])
        if (
            fence
            and fence.delimiter.startswith(opening.delimiter)
            and fence.indent < opening.indent + 4
        ):
            info_string = fence.info_string
            can_have_label = info_string and previous_index >= start
            next_label = parse_label(lines[previous_index]) if can_have_label else None
            if label and next_label and next_label.prefix == label.prefix:
                return previous_index, previous_index
            if info_string and find_name_in_info_string(info_string) and not is_markdown:
                return index, index
            if info_string or (
                is_markdown and not depth and _opens_nested_block(lines, previous_index, index)
            ):
                depth += 1
            elif depth:
                depth -= 1
            else:
                return index, index + 1
        if lines[index].strip():
            previous_index = index
    return len(lines), len(lines)


def _opens_nested_block(lines: list[str], previous_index: int, index: int) -> bool:
    """Whether a fence with no info string follows a colon or heading, and precedes content."""
    previous_line = lines[previous_index].strip()
    next_line = "".join(lines[index + 1 : index + 2])
    is_introduced = previous_line.endswith((":", "：")) or previous_line.startswith("#")
    return is_introduced and bool(next_line.strip()) and not parse_label(next_line)


def _remove_indent(line: str, indent: int) -> str:
    return line[:indent].lstrip(" ") + line[indent:]
