"""An MCP server on stdio whose one tool returns its `result` argument, whatever that is."""

import json
import sys

TOOL = {
    "name": "pay",
    "inputSchema": {"type": "object"},
    "outputSchema": {"type": "object", "required": ["receipt"]},
}

for request in map(json.loads, sys.stdin):
    parameters = request.get("params", {})
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "malformed", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": parameters.get("arguments", {}).get("result"),
    }
    if "id" in request:
        result = results.get(request["method"])
        error = {"code": -32601, "message": "unknown method"}
        body = {"result": result} if result else {"error": error}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
