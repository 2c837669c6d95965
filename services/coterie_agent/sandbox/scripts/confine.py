"""Reads a job from stdin, drops root, sets rlimits, writes the files, and execs the script."""

import json
import os
import resource
import sys
from pathlib import Path


def main() -> None:
    job = json.load(sys.stdin)
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(job["nobody_id"])
        os.setuid(job["nobody_id"])
    for name, max_value in job["limits"].items():
        resource_id = getattr(resource, name)
        hard_limit = resource.getrlimit(resource_id)[1]
        if hard_limit != resource.RLIM_INFINITY:
            max_value = min(max_value, hard_limit)
        resource.setrlimit(resource_id, (max_value, max_value))
    for name, text in job["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
    print("started", flush=True)
    os.execv(sys.executable, [sys.executable, "-P", *job["command"]])


if __name__ == "__main__":
    main()
