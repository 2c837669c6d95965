"""Runs pytest on the test files in `sys.argv`.

Stdout carries only the final JSON report. All other output is redirected to stderr, so nothing
that the code under test prints can be mistaken for the report.
"""

import json
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_PYTEST_OPTIONS = [
    *("--config-file", os.devnull, "--import-mode", "importlib", "-p", "no:cacheprovider"),
    *("--disable-plugin-autoload", "--continue-on-collection-errors"),
    *("-v", "--no-header", "--tb", "short", "--color", "no", "--disable-warnings"),
]


class ResultCollector:
    """A pytest plugin that records the outcome of each test."""

    def __init__(self) -> None:
        self.passed: set[str] = set()
        self.skipped: set[str] = set()
        self.unfinished: set[str] = set()
        self._failed_test_ids: dict[object, str] = {}
        self._missing_dependencies: dict[object, dict[str, str]] = {}

    def get_failures(self) -> dict[str, dict[str, str]]:
        """Map each failed test to its missing dependency, or {} if any part failed otherwise."""
        failures: dict[str, dict[str, str]] = {}
        for report, test_id in self._failed_test_ids.items():
            if failures.get(test_id) != {}:
                failures[test_id] = self._missing_dependencies.get(report, {})
        return failures

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except Exception as error:
            self._failed_test_ids[error] = "conftest.py"
            self._missing_dependencies[error] = _get_missing_dependency(error)
            raise

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.unfinished.add(item.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._record_report(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._record_report(report)
        if report.passed and report.when == "call":
            self.passed.add(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.unfinished.discard(nodeid)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: object) -> None:
        if call.excinfo:
            self._missing_dependencies[report] = _get_missing_dependency(call.excinfo.value)

    def _record_report(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            self._failed_test_ids[report] = report.nodeid
        elif report.skipped:
            self.skipped.add(report.nodeid)


def _get_missing_dependency(error: BaseException) -> dict[str, str]:
    # pytest wraps errors that are raised while it imports a test file or a conftest.
    if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
        error = error.__cause__ or error
    if isinstance(error, ModuleNotFoundError) and error.name:
        return {"module": error.name}
    if type(error).__name__ == "TclError" and "display" in str(error):
        return {"facility": "a display"}
    if isinstance(error, ImportError) and "cannot open shared object file" in str(error):
        return {"facility": f"the library {str(error).partition(':')[0]}"}
    if isinstance(error, pytest.FixtureLookupError) and error.argname == "mocker":
        return {"facility": "the plugin pytest-mock"}
    if isinstance(error, pytest.fail.Exception) and "async def functions" in str(error):
        return {"facility": "a pytest plugin for async tests"}
    return {}


def _find_syntax_errors() -> list[str]:
    """Compile every file, because the tests might not import the program's entry point."""
    invalid_files = []
    for path in sorted(Path().rglob("*.py")):
        try:
            if path.is_file():
                compile(path.read_bytes(), path, "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            traceback.print_exception(error, limit=0)
            invalid_files.append(str(path))
    return invalid_files


def _configure_import_paths(test_paths: list[Path]) -> None:
    """Let tests import from their ancestor directories and `src`, as their author expects."""
    root = Path.cwd()
    ancestors = {
        directory
        for path in test_paths
        for directory in path.parents
        if directory.is_relative_to(root)
    }
    import_paths = [
        str(directory)
        for parent in sorted(ancestors)
        for directory in (parent, parent / "src")
        if directory.is_dir() and not (directory / "__init__.py").exists()
    ]
    sys.path[:0] = import_paths = list(dict.fromkeys([str(root), *import_paths]))
    os.environ["PYTHONPATH"] = os.pathsep.join([*import_paths, os.environ["PYTHONPATH"]])
    first_entry, *other_entries = root.iterdir()
    if not other_entries and str(first_entry) in import_paths:
        os.chdir(first_entry)


def main() -> None:
    report_file = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    test_paths = [Path(name).absolute() for name in sys.argv[1:]]
    del sys.argv[1:]
    collector, exit_code = ResultCollector(), 0
    invalid_files = _find_syntax_errors()
    if test_paths and not invalid_files:
        root = Path.cwd()
        _configure_import_paths(test_paths)
        path_arguments = ["--rootdir", str(root), "--confcutdir", str(root), *map(str, test_paths)]
        exit_code = pytest.main([*_PYTEST_OPTIONS, *path_arguments], [collector])
    failures = collector.get_failures()
    report = {
        "syntax_errors": invalid_files,
        "passed": len(collector.passed - failures.keys()),
        "skipped": len(collector.skipped - collector.passed - failures.keys()),
        "failed": list(failures.values()),
        "unfinished": len(collector.unfinished),
        "clean_exit": exit_code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED),
    }
    sys.stdout.flush()
    print(json.dumps(report), file=report_file, flush=True)
    # A normal exit would wait for any thread that a test left running.
    os._exit(0)


if __name__ == "__main__":
    main()
