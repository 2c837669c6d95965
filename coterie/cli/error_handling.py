"""Maps errors and stop signals to a message and an exit status."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from coterie._internal.system_errors import translate_system_errors
from coterie.cli import signals
from coterie.errors import CoterieError, InvalidInput, NotFound


@contextlib.contextmanager
def report_error_and_exit() -> Iterator[None]:
    """On an expected error, print one message without a traceback, and exit."""
    _configure_standard_streams()
    try:
        with translate_system_errors():
            signals.install_stop_handlers()
            try:
                yield
            finally:
                sys.stdout.flush()
    except (InvalidInput, NotFound) as error:
        _exit_with_error(2, str(error))
    except CoterieError as error:
        _exit_with_error(1, str(error))
    except (signals.StopSignal, BrokenPipeError):
        _exit_with_error(1)


def _configure_standard_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        # The next socket would reuse a closed stream's descriptor, and receive its output.
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(descriptor, "r+"))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _exit_with_error(exit_status: int, message: str = "") -> NoReturn:
    from coterie.cli.output.terminal import Line, print_stderr

    with contextlib.suppress(OSError):
        if message:
            print_stderr(Line([("error: ", "bold red"), (message, "")], wrap=False))
    # A normal exit would flush a broken pipe again, and print a second error.
    os._exit(exit_status)
