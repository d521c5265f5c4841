"""Tests of the bundled example servers, through an in-process MCP client."""

import json
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import pytest
from mcp import Client, types
from support.processes import reserve_closed_port, run_http_server, skip_on_windows
from support.waiting import wait_until_async

from mcp_chat.errors import UsageError
from mcp_chat.examples import build_example

ERROR_PREFIX = "error: "


def create_client(example_name, *args, **client_options):
    return Client(build_example(example_name, [str(argument) for argument in args]), **client_options)


async def call_tool(client, tool_name, **arguments):
    """Return the text of the tool's result, with `ERROR_PREFIX` if the result is an error."""
    result = await client.call_tool(tool_name, arguments)
    return (ERROR_PREFIX if result.is_error else "") + result.content[0].text


async def read_resource_text(client, uri):
    result = await client.read_resource(uri)
    return result.contents[0].text


class TestCalculator:
    @pytest.fixture
    async def client(self):
        async with create_client("calculator") as client:
            yield client

    @pytest.mark.parametrize(
        ("operation", "a", "b", "expected"),
        [
            ("add", 0.1, 0.2, "0.3"),
            ("subtract", 1, 1.5, "-0.5"),
            pytest.param("multiply", 10**40 + 1, 10**40 - 1, "9" * 80, id="large-integers"),
            pytest.param("multiply", str(2**64), 100, str(2**64 * 100), id="string-operand"),
        ],
    )
    async def test_arithmetic_is_exact(self, client, operation, a, b, expected):
        assert await call_tool(client, operation, a=a, b=b) == expected

    async def test_inexact_quotient_is_marked_as_rounded(self, client):
        assert await call_tool(client, "divide", a=1, b=3) == "0." + "3" * 28 + " (rounded)"

    async def test_division_by_zero_is_error(self, client):
        text = await call_tool(client, "divide", a=1, b=0)
        assert text.startswith(ERROR_PREFIX)
        assert "zero" in text

    async def test_resource_template_accepts_non_ascii_value(self, client):
        assert await read_resource_text(client, "greeting://小明") == "Hello, 小明!"

    async def test_help_resource_is_readable(self, client):
        assert "exact" in await read_resource_text(client, "help://calculator")

    async def test_prompt_includes_argument(self, client):
        prompt = await client.get_prompt("solve", {"problem": "2+2"})
        assert "2+2" in prompt.messages[0].content.text


class MockOpenMeteoHandler(BaseHTTPRequestHandler):
    """Serves geocoding and forecasts. The temperature equals the latitude, which identifies the selected location."""

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        if self.path.startswith("/v1/forecast"):
            current = {"time": "2027-01-02T12:00", "temperature_2m": float(query["latitude"]), "weather_code": 71}
            body = {"current": current, "current_units": {"temperature_2m": "°C"}}
        elif (query["name"], query["language"]) in (("北京", "zh"), ("Beijing", "en")):
            village = {"name": query["name"], "admin1": "Shanxi", "latitude": 35, "longitude": 110}
            partial_match = {**village, "name": "New Beijing", "population": 99}
            capital = {**village, "admin1": query["name"], "country": "CN", "latitude": 39, "population": 9}
            body = {"results": [partial_match, village, capital]}
        elif query["name"] == "London, ON":
            body = {"results": [{"name": "London", "admin1": "Ontario", "latitude": 42, "longitude": -81}]}
        else:
            body = {}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class TestWeather:
    @pytest.fixture
    async def client(self):
        with run_http_server(MockOpenMeteoHandler) as api_server:
            async with create_client("weather", "--api-url", api_server.origin) as client:
                yield client

    async def test_most_populous_exact_match_is_selected(self, client):
        report = await call_tool(client, "get_weather", city="北京")
        assert report == "北京, CN at 2027-01-02T12:00 local time: snow, temperature 39.0 °C"

    async def test_full_width_comma_separates_city_and_region(self, client):
        assert "London, Ontario" in await call_tool(client, "get_weather", city="London，ON")

    async def test_unknown_city_is_reported_verbatim(self, client):
        assert "No location matches Atlantis&x=1" in await call_tool(client, "get_weather", city="Atlantis&x=1")

    async def test_readme_resource_names_data_source(self, client):
        assert "Open-Meteo" in await read_resource_text(client, "docs://project/readme")

    async def test_connection_error_is_reported(self):
        with reserve_closed_port() as port:
            async with create_client("weather", "--api-url", f"http://127.0.0.1:{port}") as client:
                assert "cannot be reached" in await call_tool(client, "get_weather", city="Beijing")


class TestUsers:
    @pytest.fixture
    def database_path(self, home):
        """Return a path with characters that must be escaped in a SQLite URI."""
        return home / "my users#.db"

    async def test_query_returns_user_fields(self):
        async with create_client("users") as client:
            user = json.loads(await call_tool(client, "query-user", userId="001"))
        assert user.keys() == {"name", "email", "role"}

    async def test_sql_in_user_id_is_treated_as_unknown_id(self):
        async with create_client("users") as client:
            assert "001, 002, 003" in await call_tool(client, "query-user", userId="' OR 1=1 --")

    def test_missing_database_is_usage_error(self, database_path):
        with pytest.raises(UsageError, match="table users"):
            build_example("users", ["--db", str(database_path)])

    async def test_db_option_selects_database(self, database_path):
        with closing(sqlite3.connect(database_path)) as connection:
            connection.executescript(
                "CREATE TABLE users (id INTEGER, name, email, role); INSERT INTO users VALUES (7, 'x', NULL, 'r')"
            )
        async with create_client("users", "--db", database_path) as client:
            user = json.loads(await call_tool(client, "query-user", userId="7"))
        assert user == {"name": "x", "email": None, "role": "r"}


@skip_on_windows("Wine cannot create symbolic links")
class TestFiles:
    @pytest.fixture
    async def client(self, home):
        """Serve the root `notes`, which has a symbolic link to the sibling directory `notes-private`."""
        for name in ("notes/a.txt", "notes-private/b.txt"):
            (home / name).parent.mkdir()
            (home / name).write_text(f"\ufeffin {name}", encoding="utf-8")
        (home / "notes/link").symlink_to(home / "notes-private")
        async with create_client("files", "--root", home / "notes") as client:
            yield client

    @pytest.fixture
    def oversized_file(self, client, home):
        path = home / "notes/huge"
        path.write_bytes(b"x" * 10_000_001)
        return path

    async def test_read_strips_byte_order_mark(self, client):
        assert await call_tool(client, "read_file", path="a.txt") == "in notes/a.txt"

    async def test_listing_marks_directories(self, client, oversized_file):
        assert await call_tool(client, "list_files") == "a.txt\nhuge\nlink/"

    async def test_oversized_file_is_rejected(self, client, oversized_file):
        assert "10 MB" in await call_tool(client, "read_file", path=oversized_file.name)

    @pytest.mark.parametrize("path", ["../notes-private/b.txt", "{home}/notes-private/b.txt", "link/b.txt"])
    async def test_read_outside_root_is_rejected(self, client, home, path):
        assert "outside" in await call_tool(client, "read_file", path=path.format(home=home))

    async def test_listing_outside_root_is_rejected(self, client):
        assert "outside" in await call_tool(client, "list_files", path="link")

    def test_root_option_is_required(self):
        with pytest.raises(UsageError, match="--root"):
            build_example("files", [])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
class TestDesktop:
    LARGE_BATCH = ("n",) * 20  # enough files to require confirmation

    @pytest.fixture
    def root_directory(self, home):
        return home / "work"

    @pytest.fixture
    def confirmations(self):
        """Return the queue of responses to the server's confirmation requests, for the test to fill."""
        return []

    @pytest.fixture
    async def client(self, root_directory, mode, confirmations):
        async def on_elicitation(_context, _params):
            return types.ElicitResult(action="accept", content={"create": confirmations.pop(0)})

        options = {"mode": mode, "elicitation_callback": on_elicitation}
        async with create_client("desktop", "--root", root_directory, **options) as client:
            yield client

    async def test_file_is_created_with_normalized_extension(self, client, root_directory):
        assert await call_tool(client, "create_txt_file", name="a.TXT", content="中") == "Created a.txt"
        assert (root_directory / "a.txt").read_text(encoding="utf-8") == "中"

    async def test_existing_file_is_not_overwritten(self, client, root_directory):
        (root_directory / "a.txt").write_text("中", encoding="utf-8")
        assert await call_tool(client, "create_txt_files", names=["a"]) == "Created a_1.txt"
        assert (root_directory / "a.txt").read_text(encoding="utf-8") == "中"

    async def test_invalid_file_names_are_sanitized(self, client):
        text = await call_tool(client, "create_txt_files", names=["../b:c", "CON", " . "])
        assert text == "Created _b_c.txt, _CON.txt, untitled.txt"
        assert await call_tool(client, "count_txt_files") == "3"

    async def test_declined_batch_creates_no_files(self, client, confirmations):
        confirmations.append(False)
        assert "The user declined" in await call_tool(client, "create_txt_files", names=self.LARGE_BATCH)
        assert await call_tool(client, "count_txt_files") == "0"

    async def test_confirmed_batch_creates_all_files(self, client, confirmations):
        confirmations.append(True)
        await call_tool(client, "create_txt_files", names=self.LARGE_BATCH)
        assert await call_tool(client, "count_txt_files") == "20"
        assert "n_19.txt" in await call_tool(client, "list_txt_files")

    async def test_batch_reports_progress(self, client, confirmations):
        progress_updates = []

        async def on_progress(progress, total, _message):
            progress_updates.append((progress, total))

        confirmations.append(True)
        await client.call_tool("create_txt_files", {"names": self.LARGE_BATCH}, progress_callback=on_progress)
        await wait_until_async(lambda: (1, 20) in progress_updates)

    async def test_batch_over_limit_is_rejected(self, client, confirmations):
        confirmations.append(True)
        text = await call_tool(client, "create_txt_files", names=["n"] * 501)
        assert text.startswith(ERROR_PREFIX)
        assert await call_tool(client, "count_txt_files") == "0"

    async def test_confirmation_is_skipped_without_elicitation_support(self, root_directory, mode):
        async with create_client("desktop", "--root", root_directory, mode=mode) as client:
            text = await call_tool(client, "create_txt_files", names=self.LARGE_BATCH)
        assert text.startswith("Created")
