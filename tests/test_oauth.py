"""Authentication with HTTP servers: OAuth login, token refresh, client credentials and static tokens."""

import asyncio

import httpx2
import pytest
from support.config import write_user_config
from support.host import ScriptedAskHandler
from support.oauth_server import run_oauth_server
from support.paths import is_private

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.servers import login, logout
from mcp_chat.errors import ServerError


async def authorize_in_local_browser(question):
    """Follow the redirect to the host's callback listener, and never answer `question`."""
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(question.url)
    await asyncio.Event().wait()  # the host cancels the question when the callback arrives


async def authorize_in_remote_browser(question):
    """Return the redirect URL, as a user pastes it when the browser runs on another machine."""
    async with httpx2.AsyncClient() as browser:
        response = await browser.get(question.url)
    return response.headers["location"]


with_each_browser = pytest.mark.parametrize("authorize", [authorize_in_local_browser, authorize_in_remote_browser])


async def connect_to_server(**options):
    async with open_host(**options) as host:
        await host.servers["s"].get_session()


async def complete_login(authorize=authorize_in_remote_browser):
    await connect_to_server(ask=ScriptedAskHandler(True, authorize))


def get_token_store_path():
    return APP_DIRECTORIES.user_data_path / "oauth.sqlite3"


def corrupt_token_store():
    path = get_token_store_path()
    path.write_bytes(b"junk" * 1000)
    path.chmod(0o600)


@pytest.fixture
def oauth_server():
    with run_oauth_server() as server:
        server.mcp_url = f"{server.origin}/mcp"
        write_user_config(s={"url": server.mcp_url})
        yield server


async def test_unattended_connection_suggests_login_command(oauth_server):
    with pytest.raises(ServerError, match="mcp-chat login s"):
        await connect_to_server(ask=None)


async def test_declined_login_suggests_login_command(oauth_server):
    with pytest.raises(ServerError, match="mcp-chat login s"):
        await connect_to_server(ask=ScriptedAskHandler(False))


@with_each_browser
async def test_expired_token_is_refreshed_without_prompt(oauth_server, authorize):
    await complete_login(authorize)
    oauth_server.token = "invalidates the issued token"
    await connect_to_server()
    assert oauth_server.grants == ["authorization_code", "refresh_token"]


async def test_token_store_is_private(oauth_server):
    await complete_login()
    assert is_private(get_token_store_path())


@with_each_browser
async def test_login_command_reauthorizes_despite_stored_token(oauth_server, authorize):
    await complete_login()
    async with open_host(ask=ScriptedAskHandler(True, authorize)) as host:
        await login(CommandContext(host), "s")
    assert oauth_server.grants == ["authorization_code", "authorization_code"]


async def test_logout_deletes_stored_token(oauth_server):
    async with open_host(ask=ScriptedAskHandler(True, authorize_in_remote_browser)) as host:
        await login(CommandContext(host), "s")
        await logout(CommandContext(host), "s")
    assert oauth_server.grants == ["authorization_code"]
    with pytest.raises(ServerError, match="needs a login"):
        await connect_to_server()


async def test_static_token_connects_without_login(oauth_server):
    write_user_config(s={"url": oauth_server.mcp_url, "headers": {"Authorization": "Bearer static-token"}})
    await connect_to_server()
    assert oauth_server.grants == []


async def test_invalid_static_token_reports_http_401(oauth_server):
    write_user_config(s={"url": oauth_server.mcp_url, "headers": {"Authorization": "Bearer wrong"}})
    with pytest.raises(ServerError, match=r"refused access \(HTTP 401\)"):
        await connect_to_server()
    assert oauth_server.grants == []


async def test_client_credentials_grant_connects_without_prompt(oauth_server):
    oauth_config = {"grant": "client_credentials", "client_id": "me", "client_secret": "shh"}
    write_user_config(s={"url": oauth_server.mcp_url, "oauth": oauth_config})
    await connect_to_server()
    assert oauth_server.grants == ["client_credentials"]


async def test_corrupt_token_store_fails_login_with_hint(oauth_server):
    corrupt_token_store()
    with pytest.raises(ServerError, match="delete it and log in again"):
        await complete_login(authorize_in_local_browser)


async def test_corrupt_token_store_does_not_affect_unauthenticated_server(web_servers):
    write_user_config(s={"url": web_servers["streamable-http"]})
    corrupt_token_store()
    await connect_to_server()
