"""Request costs and the context windows of hosted models, from the genai-prices list."""

from collections.abc import Mapping
from dataclasses import replace

lazy import genai_prices
lazy from genai_prices.types import PriceCalculation

from mcp_chat.base import background_imports
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.events import Usage


async def add_cost(endpoint: Endpoint, usage: Usage) -> Usage:
    return replace(usage, cost_usd=await _compute_cost(endpoint, usage))


async def get_listed_context_window(endpoint: Endpoint) -> int:
    """Return the context window of `endpoint` from the price list, or 0 if it is not listed."""
    if endpoint.is_retired:  # the listed context window is stale
        return 0
    calculation = await _look_up_price(endpoint, Usage())
    if not calculation:
        return 0
    return calculation.model.context_window or 0


async def _compute_cost(endpoint: Endpoint, usage: Usage) -> float | None:
    """Return the cost of `usage` in US dollars, or None if it is unknown."""
    if endpoint.price:
        return _compute_custom_cost(endpoint.price, usage) if usage.input_tokens else None
    if endpoint.preset.is_free:
        return 0.0
    if not (endpoint.is_hosted and usage.input_tokens):
        return None
    calculation = await _look_up_price(endpoint, usage)
    return float(calculation.total_price) if calculation else None


def _compute_custom_cost(price_per_million: Mapping[str, float], usage: Usage) -> float:
    input_price = price_per_million.get("input", 0)
    uncached_cost = (usage.input_tokens - usage.cached_tokens) * input_price
    cached_cost = usage.cached_tokens * price_per_million.get("cached", input_price)
    output_cost = usage.output_tokens * price_per_million.get("output", 0)
    return (uncached_cost + cached_cost + output_cost) / 1e6


async def _look_up_price(endpoint: Endpoint, usage: Usage) -> PriceCalculation | None:
    await background_imports.import_in_background("genai_prices.data")  # the import takes 0.3 s
    token_usage = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
        output_tokens=usage.output_tokens,
    )
    try:
        # Match by URL, because the same model has a different price at another provider.
        return genai_prices.calc_price(
            token_usage, endpoint.name.removeprefix("models/"), provider_api_url=endpoint.base_url
        )
    except LookupError, ValueError:
        return None
