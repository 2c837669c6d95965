"""Converts operating system and encoding errors to errors that a command can print."""

import contextlib
from collections.abc import Iterator

from coterie.errors import CoterieError, InvalidInput


@contextlib.contextmanager
def translate_system_errors() -> Iterator[None]:
    """Raise a `CoterieError` instead, except for a broken pipe, which needs no message."""
    try:
        yield
    except UnicodeEncodeError:
        raise InvalidInput("an argument is not UTF-8 text") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise CoterieError(message) from None
