"""Runs the orchestrator package's replay module in a child process, and prints its reports."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from coterie._internal.replay_reports import (
    MissingTeamFile,
    ReplayFailure,
    ReplayResult,
    receive_reports,
)
from coterie.cli.output.formatting import format_count
from coterie.cli.output.terminal import build_line, print_stderr, print_stdout
from coterie.errors import CoterieError, build_error_from_status
from coterie.launcher import environment
from coterie.launcher.spawning import build_module_command, kill_child

_REPLAY_MODULE = "coterie_orchestrator.commands.replay"


def replay_exports(
    export_files: Sequence[Path], team_reference: str, environ: Mapping[str, str]
) -> int:
    """Print one line per export, and return the command's exit status."""
    results: list[ReplayResult] = []
    arguments = [team_reference, *map(str, export_files)]
    with _spawn_replay_process(arguments, environ) as (process, report_socket):
        for report in receive_reports(report_socket):
            match report:
                case ReplayResult():
                    results.append(report)
                    _print_result(report)
                case MissingTeamFile():
                    _print_missing_team_warning(report)
                case ReplayFailure():
                    raise build_error_from_status(report.grpc_status, report.message)
        exit_status = process.wait()
    if exit_status > 0:
        return exit_status
    if len(results) < len(export_files):
        raise CoterieError(
            f"the replay process exited with status {exit_status} "
            f"before it finished {export_files[len(results)]}"
        )
    return int(any(result.first_difference for result in results))


@contextlib.contextmanager
def _spawn_replay_process(
    arguments: Sequence[str], environ: Mapping[str, str]
) -> Iterator[tuple[subprocess.Popen[bytes], socket.socket]]:
    parent_socket, child_socket = socket.socketpair()
    with parent_socket:
        with child_socket:
            # It inherits the standard streams, so a custom pattern can print or use a debugger.
            process = subprocess.Popen(
                build_module_command(_REPLAY_MODULE, str(child_socket.fileno()), *arguments),
                env=environment.build_base_environment(environ),
                pass_fds=[child_socket.fileno()],
            )
        try:
            yield process, parent_socket
        finally:
            kill_child(process)


def _print_result(result: ReplayResult) -> None:
    if result.first_difference:
        text, style = f"first difference: {result.first_difference}", "red"
    else:
        text, style = f"no difference in {format_count(result.turn_count, 'turn')}", "green"
    print_stdout(build_line(f"{result.export_file}: {text}", style, wrap=False))


def _print_missing_team_warning(report: MissingTeamFile) -> None:
    warning = (
        f"{report.team_file} no longer exists, so the team saved in the export is used. "
        "Pass --team to use another."
    )
    print_stderr(build_line(warning, "yellow"))
