"""The `google.api.http` options, which other gateways and code generators also read."""

import subprocess
import sys

from google.api import annotations_pb2

from coterie_orchestrator.transports.http.routes import ROUTES
from tests.support.doc_examples import DOCS_DIRECTORY


def test_only_post_routes_map_their_fields_to_the_body():
    for route in ROUTES:
        rule = route.rpc.GetOptions().Extensions[annotations_pb2.http]
        assert rule.body == ("*" if route.http_method == "POST" else ""), route.rpc.name


def test_the_protos_compile_with_only_their_directory_on_the_include_path(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}"]
    subprocess.run(
        [*protoc, "coterie/v1/orchestrator.proto"], cwd=DOCS_DIRECTORY.parent / "protos", check=True
    )
