"""Validates and expands `model.headers`. No error message includes a header's value."""

import contextlib
import re
from collections.abc import Mapping

from coterie._internal.config.variables import expand_references, list_references
from coterie._internal.secret_values import is_random_value
from coterie.team.credentials import CREDENTIAL_NAME
from coterie.team.fields import SECRET_NAME_PATTERN

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
# The HTTP client sets these, or they describe the connection or the encoding of a body.
_RESERVED_NAME = re.compile(
    r"host|connection|keep-alive|upgrade|expect|te|trailer|proxy-(connection|authorization)"
    r"|content-(length|type)|(accept|content|transfer)-encoding",
    re.IGNORECASE,
)
_REFERENCE_WITH_DEFAULT = re.compile(r"(?<!\$)\$\{\w+:-")


def validate_headers(headers: dict[str, str]) -> dict[str, str]:
    seen_names = set()
    for name, template in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            # The text may be a whole header line, with a credential.
            raise ValueError("a header name should have only ASCII letters, digits and '-'")
        if _RESERVED_NAME.fullmatch(name):
            raise ValueError(f"{name} is controlled by the HTTP client; remove it")
        if name.lower() in seen_names:
            raise ValueError(f"duplicate header {name}; names are case-insensitive")
        seen_names.add(name.lower())
        try:
            _validate_template(name, template)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return headers


def list_header_secrets(headers: Mapping[str, str]) -> list[str]:
    names = []
    for template in headers.values():
        # A value that has already been expanded may contain a literal `${`.
        with contextlib.suppress(ValueError):
            names += list_references(template)
    return names


def expand_header(template: str, environ: Mapping[str, str]) -> str:
    """Raise `ValueError` if a secret is unset, or is not valid in a header."""
    secrets = {name: environ.get(name, "").strip() for name in list_references(template)}
    for name, value in secrets.items():
        if not value:
            raise ValueError(f"needs the secret {name}; set it in the environment or in .env")
        if not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"the secret {name} contains a non-printable or non-ASCII character")
    return expand_references(template, secrets).strip()


def _validate_template(header_name: str, template: str) -> None:
    if not _HEADER_VALUE.fullmatch(template):
        raise ValueError("the value contains a non-printable or non-ASCII character")
    secret_names = list_references(template)
    if _REFERENCE_WITH_DEFAULT.search(template):
        raise ValueError("a reference names a required secret, so it cannot have a default")
    for name in secret_names:
        if not re.fullmatch(SECRET_NAME_PATTERN, name):
            raise ValueError(f"${{{name}}} is not a valid name for a secret")
    if not secret_names and CREDENTIAL_NAME.search(header_name) and is_random_value(template):
        raise ValueError(
            "the value looks like a credential, which the journal would store; "
            "put it in a secret, and write ${NAME}"
        )
