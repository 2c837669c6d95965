"""The `weather` tool, which calls the Open-Meteo API."""

import datetime
import re
import unicodedata

from pydantic import BaseModel, Field, PositiveFloat

from coterie._internal.config.validation import StrictModel
from coterie.team.fields import Url
from coterie.tools import ToolContext, ToolError, tool
from coterie_agent.tools.builtin.http_client import (
    call_service,
    read_urls_from_environment,
    translate_request_errors,
)
from coterie_agent.tools.builtin.script_languages import infer_languages
from coterie_agent.tools.builtin.validation import validate_fields

MAX_FORECAST_DAYS = 16

_SERVICE_NAME = "Open-Meteo"
_ATTRIBUTION = "Weather data by Open-Meteo.com (CC BY 4.0)."
_PLACE_SEPARATOR = re.compile("[,，、،]")
# "Province", "city" and "prefecture", which Chinese and Japanese names may omit.
_REGION_SUFFIX = re.compile("[省市県府]$")
_COUNTRY_CODE_ALIASES = {"uk": "gb", "usa": "us"}
_CONDITIONS_BY_WMO_CODE = {
    code: condition
    for condition, codes in {
        "clear": (0,),
        "mainly clear": (1,),
        "partly cloudy": (2,),
        "overcast": (3,),
        "fog": (45, 48),
        "drizzle": (51, 53, 55),
        "freezing drizzle": (56, 57),
        "light rain": (61,),
        "rain": (63,),
        "heavy rain": (65,),
        "freezing rain": (66, 67),
        "snow": (71, 73, 75, 77),
        "showers": (80, 81, 82),
        "snow showers": (85, 86),
        "thunderstorm": (95, 96, 99),
    }.items()
    for code in codes
}


class WeatherConfig(StrictModel):
    geocoding_url: Url = "https://geocoding-api.open-meteo.com"
    forecast_url: Url = "https://api.open-meteo.com"
    timeout: PositiveFloat = 20


class _Location(BaseModel):
    name: str
    # The API omits fields that are zero or empty.
    latitude: float = 0
    longitude: float = 0
    admin1: str = ""
    country: str = ""
    country_code: str = ""

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (self.name, self.admin1, self.country))))

    def is_in_region(self, region: str) -> bool:
        names = map(_normalize_name, (self.admin1, self.country, self.country_code))
        return _COUNTRY_CODE_ALIASES.get(_normalize_name(region), _normalize_name(region)) in names


class _GeocodingResponse(BaseModel):
    results: list[_Location] = Field(default_factory=list)


class _DailyForecast(BaseModel):
    time: list[datetime.date] = Field(min_length=1)
    weather_code: list[int | None]
    temperature_2m_min: list[float | None]
    temperature_2m_max: list[float | None]
    precipitation_probability_max: list[float | None]


class _ForecastResponse(BaseModel):
    daily: _DailyForecast


def parse_config(context: ToolContext) -> WeatherConfig:
    urls = read_urls_from_environment(
        geocoding_url="COTERIE_GEOCODING_URL", forecast_url="COTERIE_FORECAST_URL"
    )
    return validate_fields(WeatherConfig, {**urls, **context.config}, "config")


@tool(repeatable=True)
async def weather(place: str, context: ToolContext, start_date: str = "", days: int = 7) -> str:
    """The daily forecast for a town. It starts today, or on start_date (YYYY-MM-DD)."""
    config = parse_config(context)
    try:
        start = datetime.date.fromisoformat(start_date) if start_date else None
    except ValueError:
        raise ToolError("Write start_date as YYYY-MM-DD, or leave it out for today.") from None
    if days < 1:
        raise ToolError(f"days should be from 1 to {MAX_FORECAST_DAYS}.")
    async with translate_request_errors(_SERVICE_NAME, config.timeout):
        location = await _geocode_place(place, config)
        daily = await _fetch_forecast(location, config)
    first_date, last_date = daily.time[0], daily.time[-1]
    if start and not first_date <= start <= last_date:
        raise ToolError(f"There is no forecast for {start}, only for {first_date} to {last_date}.")
    start_index = (start - first_date).days if start else 0
    lines = _format_forecast(daily)[start_index : start_index + days]
    if len(lines) < days:
        lines.append(f"There is no forecast after {last_date}.")
    return "\n".join([f"Forecast for {location}:", *lines, _ATTRIBUTION])


async def _geocode_place(place: str, config: WeatherConfig) -> _Location:
    name, *regions = (part.strip() for part in _PLACE_SEPARATOR.split(place))
    if not 2 <= len(name) <= 100:
        raise ToolError("place should be the name of a town.")
    url = f"{config.geocoding_url.rstrip('/')}/v1/search"
    other_locations: list[_Location] = []
    # The geocoder searches each place's main and untagged names, and those in `language`.
    for language in infer_languages(place):
        query = {"name": name, "count": 20, "language": language}
        response = await call_service(_SERVICE_NAME, _GeocodingResponse, "GET", url, params=query)
        for location in response.results:
            if all(location.is_in_region(region) for region in regions if region):
                return location
        other_locations += response.results
    candidates = "; ".join(dict.fromkeys(map(str, other_locations[:5])))
    hint = (
        f"If one of these is meant, use it: {candidates}"
        if candidates
        else "Give only a town's name."
    )
    raise ToolError(f"No place called {place[:200]!r} was found. {hint}")


async def _fetch_forecast(location: _Location, config: WeatherConfig) -> _DailyForecast:
    query = {
        "latitude": location.latitude,
        "longitude": location.longitude,
        "daily": ",".join(name for name in _DailyForecast.model_fields if name != "time"),
        "forecast_days": MAX_FORECAST_DAYS,
        "timezone": "auto",
    }
    url = f"{config.forecast_url.rstrip('/')}/v1/forecast"
    return (await call_service(_SERVICE_NAME, _ForecastResponse, "GET", url, params=query)).daily


def _format_forecast(daily: _DailyForecast) -> list[str]:
    lines = []
    for date, code, min_temperature, max_temperature, precipitation_probability in zip(
        *dict(daily).values(), strict=False
    ):
        details = [
            _CONDITIONS_BY_WMO_CODE.get(code),
            None
            if None in (min_temperature, max_temperature)
            else f"{min_temperature:g} to {max_temperature:g} °C",
            None
            if precipitation_probability is None
            else f"{precipitation_probability:g}% chance of rain or snow",
        ]
        lines.append(f"{date:%A} {date}: {', '.join(filter(None, details)) or 'no data'}")
    return lines


def _normalize_name(name: str) -> str:
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name)))
    return _REGION_SUFFIX.sub("", letters).casefold()
