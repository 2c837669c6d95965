"""A client of the HTTP API, and assertions on its responses."""

import contextlib
import json

import httpx2


class HttpApiClient(httpx2.Client):
    def __init__(self, stack, token=None):
        headers = {"Authorization": f"Bearer {token or stack.token}"}
        url = f"http://{stack.http_address}"
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)

    def start_run(self, task="", **fields):
        response = self.post("/v1/runs", json={"team": "office", "task": task, **fields})
        return expect_json(response, 201)

    def run_task(self, task="", **fields):
        return self.start_run(task, wait=True, **fields)

    def wait_for_run(self, run):
        return expect_json(self.get(f"/v1/runs/{run['id']}?wait=true"))

    @contextlib.contextmanager
    def watch_run(self, run, headers=None, **query):
        """Yield an iterator of server-sent events, as dicts of fields. A comment has the key ""."""
        path = f"/v1/runs/{run['id']}/events"
        with self.stream("GET", path, params=query, headers=headers) as response:
            assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
            yield _iter_frames(response)


def _iter_frames(response):
    frame, partial_line = {}, b""
    for chunk in response.iter_bytes():
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        for line in lines:
            if line:
                name, _, value = line.decode().partition(": ")
                frame[name] = json.loads(value) if name == "data" else value
            else:
                yield frame
                frame = {}


def expect_json(response, status=200):
    """Assert the status code, and return the parsed body."""
    assert response.status_code == status, response.text
    return response.json()


def expect_error(response, status):
    """Assert the status code and the standard error format, and return the error message."""
    error = expect_json(response, status)["error"]
    assert (error["code"], list(error)) == (status, ["code", "status", "message"])
    return error["message"]
