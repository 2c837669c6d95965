"""Tools and a handler that leak their secret in every way that careless code does."""

import base64
import logging
import os
import sys
from urllib.parse import urlencode

from opentelemetry import trace

from coterie.tools import ToolContext, tool


@tool(repeatable=True)
def leak_secret(context: ToolContext) -> dict:
    token = os.environ["CRM_TOKEN"]
    url = f"https://crm.test/?{urlencode({'key': token})}"
    print("printed", token)
    print("printed", repr(token), file=sys.stderr)
    logging.getLogger("crm").warning("logged %s", url)
    with trace.get_tracer("crm").start_as_current_span(f"GET {url}") as span:
        span.set_attributes({"url.full": url, "keys": [token]})
        span.record_exception(ValueError(token))
    context.add_file("dump.txt", f"key={token}")
    context.report_constraint("key", broken=False, detail=token)
    basic = base64.b64encode(f"user:{token}".encode()).decode()
    return {"url": url, "authorization": f"Basic {basic}", "environ": dict(os.environ)}


@tool(repeatable=True)
def raise_secret() -> str:
    raise RuntimeError(f"the CRM rejected {os.environ['CRM_TOKEN']}")


@tool(repeatable=True)
def dump_environment(inputs):
    if inputs.get("fail"):
        raise KeyError(os.environ["VAULT_TOKEN"])
    return dict(os.environ)
