"""Fakes of Open-Meteo, Serper and a generic web site, served on loopback.

    with FakeOpenMeteo() as open_meteo, FakeSerper() as serper:
        environment = {**open_meteo.env, **serper.env}

`python -m tests.support.fake_services` serves both and prints their environment variables.
"""

import contextlib
import datetime
import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class RecordedRequest:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes


@dataclass
class FakeResponse:
    """`body` is bytes, text, a dict to send as JSON, or an iterator of bytes to stream."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class _FakeSiteHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = RecordedRequest(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, request_body
        )
        response = self.server.site.handle_request(request)
        body, headers = response.body, dict(response.headers)
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        if isinstance(body, str):
            body = body.encode()
        if isinstance(body, bytes):
            headers.setdefault("Content-Length", len(body))
            body = [body]
        with contextlib.suppress(ConnectionError):
            self.send_response_only(response.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in body:
                self.wfile.write(chunk)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class FakeSite:
    """`routes` maps a path to a FakeResponse, or to a function from a RecordedRequest to one."""

    def __init__(self, routes=()):
        self.routes = dict(routes)
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _FakeSiteHandler)
        self._server.site = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def handle_request(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, FakeResponse("Not found", 404))
        return route(request) if callable(route) else route


_PLACE_FIELDS = ("name", "admin1", "country", "country_code", "latitude", "longitude")
_KNOWN_PLACES = [
    ("Madrid", "Madrid", "Spain", "ES", 40.42, -3.7),
    ("Barcelona", "Catalonia", "Spain", "ES", 41.39, 2.16),
    ("London", "England", "United Kingdom", "GB", 51.51, -0.13),
    ("Paris", "Île-de-France", "France", "FR", 48.85, 2.35),
    ("Paris", "Texas", "United States", "US", 33.66, -95.56),
]
# As in Open-Meteo, a translated name is found only in a request for its language.
_TRANSLATED_PLACES = {
    "zh": [("杭州", "浙江省", "中国", "CN", 30.29, 120.16)],
    "ja": [("横浜", "神奈川県", "日本", "JP", 35.43, 139.65)],
    "uk": [("Київ", "Київ", "Україна", "UA", 50.45, 30.52)],
    "th": [("เชียงใหม่", "เชียงใหม่", "ไทย", "TH", 18.79, 98.98)],
}
_ALTERNATING_WEATHER = {
    "weather_code": (0, 61),
    "temperature_2m_min": (4.0, 6.5),
    "temperature_2m_max": (14.5, 11.0),
    "precipitation_probability_max": (5, 80),
}


class FakeOpenMeteo(FakeSite):
    """Geocodes a few places. Every forecast alternates clear and rainy days, starting clear."""

    def __init__(self):
        super().__init__(
            {"/v1/search": self._handle_geocoding, "/v1/forecast": self._handle_forecast}
        )
        self.env = {"COTERIE_GEOCODING_URL": self.url, "COTERIE_FORECAST_URL": self.url}

    def _handle_geocoding(self, request):
        name = request.query["name"].lower()
        matches = [
            dict(zip(_PLACE_FIELDS, place, strict=True))
            for place in _KNOWN_PLACES + _TRANSLATED_PLACES.get(request.query.get("language"), [])
            if place[0].lower() == name
        ]
        return FakeResponse({"generationtime_ms": 0.5, **({"results": matches} if matches else {})})

    def _handle_forecast(self, request):
        days = range(int(request.query.get("forecast_days", 7)))
        requested_fields = request.query["daily"].split(",")
        if len(days) > 16 or not set(requested_fields) <= set(_ALTERNATING_WEATHER):
            return FakeResponse({"error": True, "reason": "Invalid value"}, 400)
        dates = [str(datetime.date.today() + datetime.timedelta(day)) for day in days]
        daily = {
            name: [_ALTERNATING_WEATHER[name][day % 2] for day in days] for name in requested_fields
        }
        return FakeResponse({"daily": {"time": dates, **daily}})


class FakeSerper(FakeSite):
    """Answers each query with `results`, a list of {title, link, snippet}, or with a sample."""

    api_key = "fake-serper-api-key"

    def __init__(self, results=None):
        super().__init__({"/search": self._handle_search})
        self.results = results
        self.env = {"COTERIE_SEARCH_URL": self.url, "SERPER_API_KEY": self.api_key}

    @property
    def queries(self):
        return [json.loads(request.body)["q"] for request in self.requests]

    def _handle_search(self, request):
        if request.method != "POST" or request.headers["X-API-KEY"] != self.api_key:
            return FakeResponse({"message": "Unauthorized.", "statusCode": 403}, 403)
        parameters = json.loads(request.body)
        sample = {
            "title": f"A guide to {parameters['q']}",
            "link": "https://guide.example/",
            "snippet": "A sample result from a fake search service.",
        }
        results = [sample] if self.results is None else self.results
        organic = [{**result, "position": position} for position, result in enumerate(results, 1)]
        return FakeResponse({"searchParameters": parameters, "organic": organic})


if __name__ == "__main__":
    with (
        FakeOpenMeteo() as open_meteo,
        FakeSerper() as serper,
        contextlib.suppress(KeyboardInterrupt),
    ):
        for name, value in {**open_meteo.env, **serper.env}.items():
            print(f"export {name}={value}", flush=True)
        threading.Event().wait()
