"""OAuth flows that authenticate with a signed token instead of a user login or a shared secret."""

import secrets
import time

import httpx2
import jwt
from mcp.client.oauth import GrantContext

from mcp_chat.base.http import create_http_client
from mcp_chat.base.urls import validate_http_url
from mcp_chat.errors import ServerError
from mcp_chat.servers.context import ServerContext

_LIFETIME_SECONDS = 300


async def create_client_assertion(context: ServerContext, audience: str) -> str:
    options = context.config.oauth
    now = int(time.time())
    client_id = options["client_id"]
    claims = {"iss": client_id, "sub": client_id, "aud": audience, "iat": now, "exp": now + _LIFETIME_SECONDS}
    algorithm = options.get("algorithm", "ES256")
    try:
        return jwt.encode({**claims, "jti": secrets.token_hex()}, options["private_key"], algorithm)
    except jwt.PyJWTError, NotImplementedError, ValueError, TypeError:
        message = f"{context.name}'s private_key is not a PEM key for {algorithm}"
        raise ServerError(message, "Correct it, or set algorithm in the same oauth table.") from None


async def get_identity_assertion(context: ServerContext, grant: GrantContext) -> str:
    """Return the assertion for a JWT bearer grant.

    A workload's `identity_token` is used unchanged. A user's ID token is first exchanged at `exchange_url`, the
    organization's identity provider.
    """
    options = context.config.oauth
    url = options.get("exchange_url")
    if not url:
        return str(options["identity_token"])
    validate_http_url(url, context.name)
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": options["identity_token"],
        "client_id": options.get("exchange_client_id", ""),
        "audience": grant.issuer,
        "resource": grant.resource,
    }
    try:
        async with create_http_client(context.environment) as client:
            response = await client.post(url, data=form, follow_redirects=False)
        return str(response.raise_for_status().json()["access_token"])
    except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
        message = f"{context.name}'s identity_token was not exchanged: {error}"
        raise ServerError(message, "Check exchange_url, and that the token has not expired.") from None
