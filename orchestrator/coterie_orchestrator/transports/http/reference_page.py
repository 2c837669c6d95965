"""Renders the OpenAPI document as the HTML page at /docs."""

from importlib import resources

import jinja2

from coterie_orchestrator.transports.http.openapi import build_openapi_document


def render_reference_page() -> str:
    template = resources.files(__package__).joinpath("reference_page.html.j2").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(build_openapi_document())
