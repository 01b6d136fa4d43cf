"""What a call costs."""

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.models.base import estimate_tokens
from evo2.models.completions import token_count


class Prices:
    """A model's price is the config's. With none, a model in process is free, and genai-prices is asked for others."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._is_free = config.is_local and not config.price
        self._provider = None if config.price or not config.base_url else self._find_provider()
        self.known = bool(config.price or self._is_free or self._provider)

    def usd(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, written_tokens: int = 0) -> float:
        """The price of a call. The tokens read from the provider's cache and written to it are parts of the input."""
        cached_tokens = min(cached_tokens, input_tokens)
        written_tokens = min(written_tokens, input_tokens - cached_tokens)
        if price := self._config.price:
            rates = (price.cached_input, cached_tokens), (price.cache_write, written_tokens)
            extra = sum((rate - price.input) * tokens for rate, tokens in rates if rate is not None)
            return (input_tokens * price.input + extra + output_tokens * price.output) / 1e6
        if not self._provider:
            return 0.0
        import genai_prices

        usage = genai_prices.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cached_tokens,
            cache_write_tokens=written_tokens,
        )
        return float(genai_prices.calc_price(usage, str(self._config.model), provider_id=self._provider).total_price)

    def cost(self, request: Json, response: Json) -> Cost:
        """The cost of a call. If the server reports no usage, or only zeros, it is estimated from the text."""
        usage = response.get("usage")
        input_tokens, output_tokens = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
        is_reported = input_tokens or output_tokens
        if input_tokens is None or not is_reported:
            input_tokens = estimate_tokens([request.get("messages"), request.get("tools")])
        if output_tokens is None or not is_reported:
            output_tokens = estimate_tokens(response.get("choices"))
        # Some servers count reasoning in the total alone.
        output_tokens = max(output_tokens, (token_count(usage, "total_tokens") or 0) - input_tokens)
        details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
        cached = token_count(details, "cached_tokens") or token_count(usage, "prompt_cache_hit_tokens")
        written = token_count(details, "cache_write_tokens") or token_count(usage, "cache_creation_input_tokens")
        usd = self.usd(input_tokens, output_tokens, cached or 0, written or 0)
        return Cost(input_tokens=input_tokens, output_tokens=output_tokens, usd=usd)

    def _find_provider(self) -> str | None:
        """Find the provider by address only, since the same model name on the user's own server has another price."""
        import genai_prices

        try:
            usage = genai_prices.Usage(input_tokens=1)
            found = genai_prices.calc_price(usage, str(self._config.model), provider_api_url=self._config.base_url)
        except LookupError:
            return None
        return found.provider.id


def check_priced(budget: BudgetConfig, config: ModelConfig, name: str) -> None:
    if budget.usd and not budget.tokens and not Prices(config).known:
        raise BadInput(f"budget.usd cannot hold, as the {name} has no known price; give {name}.price or budget.tokens")
