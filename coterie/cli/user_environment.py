"""Loads the user's environment variables once per command."""

import functools
import os

from coterie.launcher import environment


@functools.cache
def load_environment() -> dict[str, str]:
    """Return the environment merged with `.env`.

    `COTERIE_*` and `OTEL_*` are also copied to `os.environ`, where libraries in this process
    read them.
    """
    environ = environment.load_user_environment()
    os.environ.update(
        (name, value) for name, value in environ.items() if name.startswith(("COTERIE_", "OTEL_"))
    )
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    return environ
