import datetime
import threading

import pytest

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.weather import weather
from tests.support.fake_services import FakeOpenMeteo, FakeResponse


@pytest.fixture
def open_meteo(monkeypatch):
    with FakeOpenMeteo() as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        yield service


async def test_a_forecast_includes_the_location_date_and_attribution(open_meteo):
    tomorrow = datetime.date.today() + datetime.timedelta(days=1)
    text = await weather("madrid", ToolContext(), start_date=str(tomorrow), days=1)
    assert text.splitlines() == [
        "Forecast for Madrid, Spain:",
        f"{tomorrow:%A} {tomorrow}: light rain, 6.5 to 11 °C, 80% chance of rain or snow",
        "Weather data by Open-Meteo.com (CC BY 4.0).",
    ]


@pytest.mark.parametrize(
    ("place", "latitude"),
    [("Paris", "48.85"), ("Paris, Texas, USA", "33.66"), ("Paris, ile de france", "48.85")],
)
async def test_a_region_disambiguates_places_with_the_same_name(open_meteo, place, latitude):
    await weather(place, ToolContext())
    assert open_meteo.requests[-1].query["latitude"] == latitude


@pytest.mark.parametrize(
    ("place", "expected_languages"),
    [
        ("Madrid", ["en"]),
        ("杭州", ["zh"]),
        ("杭州，浙江，中国", ["zh"]),
        ("横浜", ["zh", "ja"]),
        ("Київ", ["ru", "uk"]),
        ("เชียงใหม่", ["th"]),
    ],
)
async def test_a_place_is_searched_in_the_languages_of_its_script(
    open_meteo, place, expected_languages
):
    assert f"Forecast for {place[:2]}" in await weather(place, ToolContext())
    assert [search.query["language"] for search in open_meteo.requests[:-1]] == expected_languages


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"place": "Atlantis&count=1"}, "No place called 'Atlantis&count=1'"),
        ({"place": "Paris, Spain"}, "Paris, Texas, United States"),
        ({"place": "Madrid", "start_date": "2999-01-01"}, "no forecast for 2999-01-01"),
        ({"place": "Madrid", "start_date": "soon"}, "YYYY-MM-DD"),
        ({"place": "Madrid", "days": 0}, "from 1 to 16"),
    ],
)
async def test_an_unknown_place_or_invalid_date_range_is_an_error(
    open_meteo, arguments, expected_error
):
    with pytest.raises(ToolError, match=expected_error):
        await weather(context=ToolContext(), **arguments)


async def test_missing_forecast_data_is_reported(open_meteo):
    names = "weather_code temperature_2m_min temperature_2m_max precipitation_probability_max"
    daily = {"time": ["2030-01-01"], **{name: [None] for name in names.split()}}
    open_meteo.routes["/v1/forecast"] = FakeResponse({"daily": daily})
    text = await weather("Madrid", ToolContext())
    assert "2030-01-01: no data\nThere is no forecast after 2030-01-01." in text


@pytest.mark.parametrize(
    ("response", "expected_error", "retryable"),
    [
        (FakeResponse({"error": True, "reason": "Bad latitude"}, 400), "400 .Bad latitude", False),
        (FakeResponse("<html>", 503), "HTTP 503", True),
        (FakeResponse("<html>"), "cannot be read", False),
        (FakeResponse(b" " * 2_000_000), "larger than", False),
    ],
)
async def test_a_failing_service_is_reported(open_meteo, response, expected_error, retryable):
    open_meteo.routes["/v1/forecast"] = response
    with pytest.raises(ToolError, match=expected_error) as raised:
        await weather("Madrid", ToolContext())
    assert raised.value.retryable == retryable


async def test_an_unresponsive_service_times_out(open_meteo):
    done = threading.Event()
    open_meteo.routes["/v1/search"] = lambda _: done.wait() and FakeResponse()
    with pytest.raises(ToolError, match=r"within 0\.1 s"):
        await weather("Madrid", ToolContext(config={"timeout": 0.1}))
    done.set()
