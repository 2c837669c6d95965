"""The agent process: its gRPC service, turn backends, model client and tools."""

import os

# uvloop starts a subprocess with fork, and gRPC's fork handlers often crash the child before its
# exec. This must be set before gRPC is first used.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
