import subprocess
import sys

from tests.cli.cli_runner import COTERIE_COMMAND


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", *COTERIE_COMMAND[1:], "--help"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_packages = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()
    }
    assert "typer" in imported_packages
    assert not imported_packages & {
        "grpc",
        "google",
        "openai",
        "opentelemetry",
        "pydantic",
        "rich",
        "yaml",
    }
