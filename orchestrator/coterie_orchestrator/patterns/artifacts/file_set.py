"""The files that an agent has written, updated by each revision.

Rejection messages are included in prompts and notes, so replay compares their text.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from coterie._internal import limits
from coterie.tools import make_file
from coterie.v1.run_pb2 import File
from coterie_orchestrator.patterns.artifacts.fenced_blocks import split_markdown, wrap_in_fence

_DELETE_DIRECTIVE = re.compile(r"^[-* `]{0,6}DELETE:[* `]{0,6}([^\s*`]+)[* `]{0,6}$", re.MULTILINE)


@dataclass(frozen=True)
class FileSet:
    files: Mapping[str, File] = field(default_factory=dict)
    """Keyed by lowercase name, because some file systems are case-insensitive."""
    remaining_text: str = ""
    """The latest reply without its files."""
    rejection_messages: tuple[str, ...] = ()
    """Why files in the latest reply were rejected."""

    def apply_revision(self, reply: str) -> "FileSet":
        """Return a new set. Files that `reply` neither replaces nor deletes are unchanged."""
        segments = list(split_markdown(reply))
        prose = "\n".join(segment.text for segment in segments if not segment.is_fenced)
        deleted = {name.removeprefix("./").lower() for name in _DELETE_DIRECTIVE.findall(prose)}
        files = {key: file for key, file in self.files.items() if key not in deleted}
        rejection_messages = []
        for segment in segments:
            if segment.file_name:
                try:
                    _add_file(files, make_file(segment.file_name.removeprefix("./"), segment.text))
                except ValueError as error:
                    rejection_messages.append(f"A file was refused: {error}")
        if not any(segment.file_name for segment in segments):
            return FileSet(files, reply)
        remaining_text = "\n\n".join(
            segment.text.strip("\n")
            for segment in segments
            if not segment.file_name and segment.text.strip()
        )
        return FileSet(files, remaining_text, tuple(dict.fromkeys(rejection_messages)))

    @property
    def contents_by_name(self) -> dict[str, str]:
        return {file.name: file.content.decode() for file in self.files.values()}

    def to_markdown(self) -> str:
        blocks = []
        for name, content in self.contents_by_name.items():
            language = PurePosixPath(name).suffix[1:].replace("`", "")
            blocks.append(f"### `{name}`\n{wrap_in_fence(content, language)}")
        return "\n\n".join(filter(None, [*blocks, self.remaining_text]))

    def build_output_files(self, documents: Mapping[str, str]) -> list[File]:
        """Return the files, plus `TITLE.md` for each non-empty document, numbered on collision."""
        files = list(self.files.values())
        top_level_names = {key.partition("/")[0] for key in self.files}
        for title, text in documents.items():
            name, number = f"{title}.md", 1
            while name.lower() in top_level_names:
                number += 1
                name = f"{title}-{number}.md"
            if text:
                files.append(make_file(name, text))
        return files


def _add_file(files: dict[str, File], file: File) -> None:
    key = file.name.lower()
    if key not in files and len(files) >= limits.MAX_AUTHORED_FILES:
        raise ValueError(f"there may be at most {limits.MAX_AUTHORED_FILES} files")
    for existing_key, existing in files.items():
        if existing_key.startswith(f"{key}/") or key.startswith(f"{existing_key}/"):
            raise ValueError(f"{file.name} and {existing.name} make one name a file and folder")
    files[key] = file
