"""The options that control a run's output: --json, --quiet, --detach, --out and --force."""

from dataclasses import dataclass
from pathlib import Path

from coterie.cli.output.output_directory import check_writable
from coterie.errors import InvalidInput


@dataclass(frozen=True)
class OutputOptions:
    as_json: bool = False
    quiet: bool = False
    detach: bool = False
    directory: Path | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if self.force and not self.directory:
            raise InvalidInput("--force requires --out")
        if self.directory and self.detach:
            raise InvalidInput(
                "--out cannot be used with --detach, which exits before the run has files; "
                "use `coterie show --out` later"
            )
        if self.directory:
            check_writable(self.directory)
