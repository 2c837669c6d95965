"""Writes a set of files atomically, never outside the directory, and overwrites only if forced."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from coterie.cli import signals
from coterie.errors import Conflict, InvalidInput

_MAX_LISTED_CONFLICTS = 5


def check_writable(directory: Path) -> None:
    candidates = (directory, *directory.absolute().parents)
    existing_path = next(path for path in candidates if os.path.lexists(path))
    if not existing_path.is_dir():
        raise InvalidInput(f"cannot write to {directory}: {existing_path} is not a directory")
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write to {directory}: no permission for {existing_path}")


def write_files(directory: Path, files: Mapping[str, bytes], *, force: bool = False) -> None:
    """Write all of `files` or none. An existing file with the same content is not a conflict."""
    try:
        changed_files = {
            name: content
            for name, content in files.items()
            if _is_changed(_resolve_destination(directory, name), content)
        }
        conflicts = [name for name in changed_files if (directory / name).exists()]
        if conflicts and not force:
            listed_names = ", ".join(conflicts[:_MAX_LISTED_CONFLICTS])
            suffix = " and more" if len(conflicts) > _MAX_LISTED_CONFLICTS else ""
            raise Conflict(f"{directory} already has {listed_names}{suffix}")
        with signals.defer_stop_signal():
            _write_with_rollback(directory, changed_files)
    except OSError as error:
        failed_path = error.filename2 or error.filename or directory
        raise Conflict(f"cannot write {failed_path}: {error.strerror}") from None


def _resolve_destination(directory: Path, name: str) -> Path:
    """Raise `Conflict` unless `name` is a regular or missing file inside `directory`."""
    from coterie.tools import validate_file_name

    try:
        validate_file_name(name)
    except ValueError as error:
        raise Conflict(str(error)) from None
    path = directory
    for component in name.split("/"):
        path /= component
        if path.is_symlink():
            raise Conflict(f"{path} is a symbolic link, which could point outside {directory}")
    if path.exists() and not path.is_file():
        raise Conflict(f"{path} exists and is not a regular file")
    return path


def _is_changed(path: Path, content: bytes) -> bool:
    return not path.exists() or path.stat().st_size != len(content) or path.read_bytes() != content


def _write_with_rollback(directory: Path, files: Mapping[str, bytes]) -> None:
    with contextlib.ExitStack() as directory_rollback:
        _create_directories(directory, directory_rollback)
        with (
            tempfile.TemporaryDirectory(dir=directory, prefix=".coterie-") as temporary_name,
            contextlib.ExitStack() as rollback,
        ):
            staging_directory, backup_directory = Path(temporary_name, "new"), Path(temporary_name)
            # Staged under their final names, so that names which this file system treats as
            # equal collide here, before anything is replaced.
            for name, content in files.items():
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                with (staging_directory / name).open("xb") as staged_file:
                    staged_file.write(content)
            for index, name in enumerate(files):
                path = directory / name
                _create_directories(path.parent, rollback)
                if path.exists():
                    rollback.callback(path.rename(backup_directory / str(index)).rename, path)
                rollback.callback((staging_directory / name).rename(path).unlink)
            rollback.pop_all()
        directory_rollback.pop_all()


def _create_directories(directory: Path, rollback: contextlib.ExitStack) -> None:
    for path in (*reversed(directory.parents), directory):
        if not path.is_dir():
            path.mkdir()
            rollback.callback(path.rmdir)
