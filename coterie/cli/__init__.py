"""The `coterie` command. Each subcommand imports its dependencies only when it runs."""

from coterie.cli.error_handling import report_error_and_exit


def main() -> None:
    with report_error_and_exit():
        from coterie.cli.app import app

        app(prog_name="coterie")
