"""Login to remote servers. The SDK implements OAuth; this module stores the tokens and prompts the user."""

import sqlite3
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from mcp.client import oauth

from mcp_chat.asking import Confirm, LogIn
from mcp_chat.base.http import create_http_client
from mcp_chat.base.storage import APP_DIRECTORIES, JsonStore
from mcp_chat.errors import ServerError
from mcp_chat.servers import jwt_assertions
from mcp_chat.servers.connection_candidates import list_connection_candidates
from mcp_chat.servers.context import ServerContext


class TokenStore(oauth.FileOAuthStore):
    """The token database. Every remote server reads it, so corruption must only fail servers that need a login."""

    def __init__(self) -> None:
        super().__init__(APP_DIRECTORIES.user_data_path, encryption_key=None)

    async def get(self, key: oauth.StoreKey) -> str | None:
        try:
            return await super().get(key)
        except sqlite3.Error, OSError:
            return None

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        try:
            return await super().compare_and_set(key, expected, value, ttl)
        except (sqlite3.Error, OSError) as error:
            message = f"Logins cannot be stored in {APP_DIRECTORIES.user_data_path / 'oauth.sqlite3'}: {error}"
            hint = "Check its permissions and the free space. If it is damaged, delete it and log in again."
            raise ServerError(message, hint) from None


def _create_oauth_app(context: ServerContext, **options: Any) -> oauth.OAuthApp:
    factory = partial(create_http_client, context.environment)
    return oauth.OAuthApp("mcp-chat", http_client_factory=factory, store=TokenStore(), **options)


async def build_authorization(context: ServerContext, url: str) -> oauth.UserAuth | None:
    if any(name.lower() == "authorization" for name in context.config.request_headers):
        return None
    try:
        app = _create_oauth_app(
            context,
            authorization_handler=partial(_log_in, context) if context.services.ask else None,
            client_metadata_url=context.config.oauth.get("client_metadata_url"),
            server_settings={url: await _build_server_settings(context, url)},
        )
        return app.auth(url, user_id="local")
    except ValueError as error:
        raise ServerError(f"{context.name}'s oauth settings cannot be used: {error}", "Correct them.") from None


async def _build_server_settings(context: ServerContext, url: str) -> oauth.ServerSettings:
    options = context.config.oauth
    if (options.get("private_key") or options.get("identity_token")) and not options.get("client_id"):
        raise ValueError("private_key and identity_token need a client_id")
    if options.get("identity_token") and options.get("grant"):
        raise ValueError("identity_token and grant cannot both be set")
    issuer = options.get("issuer")
    client = None
    if options.get("client_id"):
        issuer = issuer or await _get_pinned_issuer(context, options["client_id"], url)
        secret = options.get("client_secret")
        assertion_provider = (
            partial(jwt_assertions.create_client_assertion, context) if options.get("private_key") else None
        )
        client = oauth.RegisteredClient(
            issuer=issuer, client_id=options["client_id"], client_secret=secret, assertion_provider=assertion_provider
        )
    grant: oauth.Grant | None = None
    scopes = options.get("scopes")
    if options.get("grant") == "client_credentials":
        grant = oauth.client_credentials
        scopes = scopes or []
    elif options.get("identity_token"):
        grant = oauth.jwt_bearer(partial(jwt_assertions.get_identity_assertion, context))
        scopes = scopes or []
    return oauth.ServerSettings(
        client=client,
        issuer=issuer,
        grant=grant,
        scopes=scopes,
        redirect_uri=options.get("redirect_uri"),
        allow_fixed_redirect_uri="redirect_uri" in options or "client_metadata_url" in options,
    )


async def _get_pinned_issuer(context: ServerContext, client_id: str, url: str) -> str:
    """Return the first authorization server that `url` ever named. The client secret is sent to no other."""
    issuers = JsonStore("issuers", str)
    key = f"{client_id} {url}"
    issuer = issuers.read().get(key)
    if not issuer:
        discovery = await _create_oauth_app(context).auth(url, user_id="local").discover()
        issuer = discovery.authorization_server.issuer
        issuers.put(key, issuer)
    return str(issuer)


async def _log_in(context: ServerContext, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
    declined_error = oauth.AuthorizationRequiredError("The login was declined")

    async def open_login_page(start_url: str) -> None:
        # The SDK's `start_url` is a redirect that works only on this machine. Over SSH, the user needs its target,
        # and pastes the callback URL that the browser failed to load. That URL is forwarded to the SDK's listener.
        async with create_http_client(environment={}) as http_client:
            redirect = await http_client.get(start_url)
            while pasted_url := await context.ask_user(LogIn(context.name, redirect.headers["location"])):
                callback_url = urlsplit(pasted_url.strip())._replace(scheme="http", netloc=urlsplit(start_url).netloc)
                response = await http_client.get(callback_url.geturl())
                if response.is_success:
                    return
        raise declined_error

    with context.pause_timeouts():
        question = Confirm("login", f"{context.name} needs a login. Open the browser?", context.config.target)
        if not await context.ask_user(question):
            raise declined_error
        await oauth.authorize_in_browser(auth, challenge, open_url=open_login_page)


async def log_out(context: ServerContext) -> None:
    for url in {candidate.url for candidate in list_connection_candidates(context.config)}:
        auth = await build_authorization(context, url)
        if auth:
            await auth.delete_tokens()
