"""Reports the current weather from Open-Meteo, which requires no API key."""

import os
import re
from typing import Any

import httpx2
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from mcp_chat.base.http import create_http_client, describe_network_error

README = """# weather

`get_weather(city)` gives the current conditions in a city, named in any language.
Of several places with one name it takes the most populous, and says which; "Paris, Texas" picks another.
Weather data by Open-Meteo.com (CC BY 4.0).
"""
MEASUREMENT_LABELS = {
    "temperature_2m": "temperature",
    "apparent_temperature": "feels like",
    "relative_humidity_2m": "humidity",
    "wind_speed_10m": "wind",
}
WMO_CODES = {
    "clear sky": [0],
    "mainly clear": [1],
    "partly cloudy": [2],
    "overcast": [3],
    "fog": [45, 48],
    "drizzle": [51, 53, 55],
    "freezing rain": [56, 57, 66, 67],
    "rain": [61, 63, 65],
    "snow": [71, 73, 75, 77],
    "rain showers": [80, 81, 82],
    "snow showers": [85, 86],
    "thunderstorm": [95, 96, 99],
}


async def fetch_json(url: str, **params: str | float) -> Any:
    try:
        async with create_http_client(os.environ, timeout=15) as client:
            response = await client.get(url, params=params)
            return response.raise_for_status().json()
    except (httpx2.HTTPError, ValueError) as error:
        raise ToolError(f"Open-Meteo cannot be reached: {describe_network_error(error)}. Check the network.") from None


def format_location(location: dict[str, Any]) -> str:
    return ", ".join(dict.fromkeys(location[key] for key in ("name", "admin1", "country") if key in location))


def build(api_url: str = "") -> MCPServer:
    server = MCPServer("weather", log_level="ERROR")

    async def geocode_city(city: str) -> dict[str, Any]:
        """Return the most populous location that matches `city`, preferring exact name matches.

        The geocoding API interprets the text after a comma as a state, a country, or the abbreviation of either.
        """
        parts = [part.strip() for part in re.split("[,，]", city)]
        language = "zh" if re.search("[\u4e00-\u9fff]", city) else "en"  # the API matches names in this language
        url = f"{api_url or 'https://geocoding-api.open-meteo.com'}/v1/search"
        response = await fetch_json(url, name=", ".join(parts), language=language, count=20)
        locations = response.get("results")
        if not locations:
            raise ToolError(f"No location matches {city}. Check the spelling, or try its English name.")
        # The search is fuzzy, so the results include similar names.
        exact_matches = [location for location in locations if location["name"].lower() == parts[0].lower()]
        return dict(max(exact_matches or locations, key=lambda location: location.get("population", 0)))

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True), structured_output=False)
    async def get_weather(city: str) -> str:
        """Get the current weather in a city, such as Beijing or 北京."""
        location = await geocode_city(city)
        report = await fetch_json(
            f"{api_url or 'https://api.open-meteo.com'}/v1/forecast",
            latitude=location["latitude"],
            longitude=location["longitude"],
            current=",".join([*MEASUREMENT_LABELS, "weather_code"]),
            timezone="auto",
        )
        current = report["current"]
        units = report["current_units"]
        conditions = [name for name, codes in WMO_CODES.items() if current.get("weather_code") in codes]
        conditions += [
            f"{label} {current[key]} {units[key]}"
            for key, label in MEASUREMENT_LABELS.items()
            if current.get(key) is not None
        ]
        return f"{format_location(location)} at {current['time']} local time: {', '.join(conditions)}"

    @server.resource("docs://project/readme", mime_type="text/markdown")
    def readme() -> str:
        """What this server does."""
        return README

    return server
