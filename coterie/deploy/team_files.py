"""Selects the files of a team's directory that go into an image, and excludes secrets."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pathspec import GitIgnoreSpec

from coterie._internal import limits
from coterie._internal.addresses import format_host_port, is_local_address
from coterie._internal.secret_values import is_secret_value
from coterie.errors import InvalidInput
from coterie.launcher.environment import load_user_environment
from coterie.team import Team
from coterie.team.variables import escape_settings, list_team_secret_names

IGNORE_FILE = ".coterieignore"
# Separate from the ignore file, so that its `!` patterns cannot include these again.
_ALWAYS_IGNORED = GitIgnoreSpec.from_lines((".*", "__pycache__", "node_modules"))
# These identify a virtual environment, a deployment or a Coterie data directory.
_EXCLUDED_DIRECTORY_MARKERS = ("pyvenv.cfg", "conda-meta", "jaeger.yaml", "journal.sqlite", ".lock")
_SECRET_FILE_NAMES = GitIgnoreSpec.from_lines(
    ("*.env", "*.env.*", "*.key", "*.p12", "*.pfx", "*.password", "token", "pgpass")
)
_PRIVATE_KEY_HEADER = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_COTERIE_REQUIREMENT = re.compile(r"(?im)^\s*coterie(?![\w.-]).*$")


class TeamImageFiles:
    """`files` is keyed by relative path. `warnings` names exclusions that a user may not expect."""

    def __init__(self, team: Team, output_directory: Path) -> None:
        self._team, self._team_directory = team, team.directory.resolve()
        self._output_directory = output_directory
        self.files: dict[str, bytes] = {}
        self.executables: set[str] = set()
        self.warnings: list[str] = []
        environ = load_user_environment()
        self._secrets = {
            name: value.encode()
            for name in sorted(list_team_secret_names(team))
            if is_secret_value(value := environ.get(name, "").strip())
        }
        try:
            self._collect_files()
        except OSError as error:
            raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None
        self._add_team_file()
        self._check_agents()
        if requirements := self.files.get("requirements.txt"):
            self.files["requirements.txt"] = _remove_coterie_requirement(requirements)

    def _collect_files(self) -> None:
        max_bytes, max_files = limits.MAX_TEAM_DIRECTORY_BYTES, limits.MAX_TEAM_DIRECTORY_FILES
        total_bytes = 0
        for file_count, path in enumerate(self._iter_candidate_files(), 1):
            total_bytes += path.stat().st_size
            if total_bytes > max_bytes or file_count > max_files:
                raise InvalidInput(
                    f"{self._team_directory} exceeds {max_bytes // limits.MIB} MiB or {max_files} "
                    "files; move the team to a dedicated directory, or list the files that it "
                    f"does not need in {IGNORE_FILE}"
                )
            name, data = path.relative_to(self._team_directory).as_posix(), path.read_bytes()
            if reason := self._find_exclusion_reason(path, data):
                self.warnings.append(f"{path} is excluded from the image: {reason}")
            else:
                self.files[name] = data
                if os.access(path, os.X_OK):
                    self.executables.add(name)

    def _iter_candidate_files(self) -> Iterator[Path]:
        root = self._team_directory
        ignored = _read_ignore_file(root / IGNORE_FILE)

        def is_candidate(path: Path) -> bool:
            # pathspec recognizes a directory by its trailing slash.
            name = path.relative_to(root).as_posix() + ("/" if path.is_dir() else "")
            is_ignored = _ALWAYS_IGNORED.match_file(path.name) or ignored.match_file(name)
            if is_ignored or path == self._output_directory:
                return False
            if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(root)):
                self.warnings.append(
                    f"{path} is excluded from the image: it is a symbolic link to a directory, "
                    "or to a file outside the team's directory"
                )
                return False
            return path.is_file() or not any(
                (path / marker).exists() for marker in _EXCLUDED_DIRECTORY_MARKERS
            )

        for parent, subdirectories, file_names in os.walk(root):
            subdirectories[:] = [
                name for name in sorted(subdirectories) if is_candidate(Path(parent, name))
            ]
            paths = (Path(parent, name) for name in sorted(file_names))
            yield from (path for path in paths if is_candidate(path) and path.is_file())

    def _find_exclusion_reason(self, path: Path, data: bytes) -> str | None:
        names = (path.name.lower(), path.resolve().name.lower())
        if any(map(_SECRET_FILE_NAMES.match_file, names)):
            return "its name indicates a secret"
        if _PRIVATE_KEY_HEADER.search(data):
            return "it contains a private key"
        if secret_name := self._find_secret_name(data):
            return f"it contains the value of {secret_name}"
        return None

    def _find_secret_name(self, data: bytes) -> str | None:
        return next((name for name, value in self._secrets.items() if value in data), None)

    def _add_team_file(self) -> None:
        """Serialize the loaded team, which inlines instruction files from any location."""
        team = self._team
        fields = team.model_dump(
            mode="json", exclude_unset=True, exclude={*team.internal_fields, "model"}
        )
        self.files["team.json"] = data = json.dumps(escape_settings(fields), indent=2).encode()
        if secret_name := self._find_secret_name(data):
            raise InvalidInput(
                f"{team.path}: it contains the value of {secret_name}, "
                "which must not go into an image"
            )

    def _check_agents(self) -> None:
        """Find the settings that work on the host but not in a container."""
        team = self._team
        for name, agent in team.agents.items():
            for tool in agent.tools:
                facts_file = os.path.normpath(str(tool.config.get("file")))
                if tool.name == "lookup_fact" and facts_file not in self.files:
                    raise InvalidInput(
                        f"{team.path}: agents.{name} reads {facts_file}, which would not be in "
                        "the image; move it into the team's directory and use a relative path"
                    )
            base_urls = dict.fromkeys(route.url for route in agent.list_routes({}))
            for base_url in filter(_is_loopback_url, base_urls):
                self.warnings.append(
                    f"{team.name}/{name}: in a container, {base_url} refers to the container "
                    "itself; use host.docker.internal to reach this machine"
                )


def _read_ignore_file(path: Path) -> GitIgnoreSpec:
    try:
        lines = path.read_text("utf-8-sig").splitlines() if path.exists() else []
        return GitIgnoreSpec.from_lines(line.strip() for line in lines)
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text") from None
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def _is_loopback_url(url: str) -> bool:
    try:
        return is_local_address(format_host_port(urlsplit(url).hostname or "", port=0))
    except ValueError:
        # A team file may contain a malformed IPv6 host. The agent reports it when it connects.
        return False


def _remove_coterie_requirement(requirements: bytes) -> bytes:
    """The image already has Coterie, and on PyPI that name belongs to another project."""
    # As in pip, a byte order mark selects UTF-16, which Windows PowerShell writes.
    is_utf16 = requirements.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = requirements.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return _COTERIE_REQUIREMENT.sub("", text).encode()
