"""What a call costs."""

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.core.records import Cost
from evo2.core.text import Json
from evo2.models.usage import count_tokens

WRITE_FOR_12_HOURS = 2.5
"""OpenAI's price for such a cache write, as a multiple of input. genai-prices does not have it."""


class Prices:
    """A model's price is the config's. With none, a model that Evo2 runs is free, and genai-prices has the others."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._is_free = config.provider_name in ("local", "vllm") and not config.price
        self._provider = None if config.price or not config.base_url else self._find_provider()
        self.known = bool(config.price or self._is_free or self._provider)

    def usd(
        self,
        input_tokens: int,
        output_tokens: int,
        cached_tokens: int = 0,
        written_tokens: int = 0,
        hour_tokens: int = 0,
    ) -> float:
        """The price of a call. The tokens read from the provider's cache and written to it are parts of the input.

        `hour_tokens` are those of the written ones that Anthropic keeps for an hour, at twice the price of input.
        """
        cached_tokens = min(cached_tokens, input_tokens)
        written_tokens = min(written_tokens, input_tokens - cached_tokens)
        hour_tokens = min(hour_tokens, written_tokens)
        if price := self._config.price:
            rates = [(price.cached_input, cached_tokens), (price.cache_write, written_tokens - hour_tokens)]
            rates.append((2 * price.input, hour_tokens))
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
            cache_write_1h_tokens=hour_tokens,
        )
        return float(genai_prices.calc_price(usage, str(self._config.model), provider_id=self._provider).total_price)

    def cost(self, request: Json, response: Json) -> Cost:
        """The cost of a call."""
        counts = count_tokens(request, response)
        written = counts.written - counts.written_for_12_hours
        usd = self.usd(counts.input, counts.output, counts.cached, written, counts.written_for_an_hour)
        if counts.written_for_12_hours:  # so far they are priced as plain input
            usd += (WRITE_FOR_12_HOURS - 1) * counts.written_for_12_hours * self.usd(counts.input, 0) / counts.input
        return Cost(input_tokens=counts.input, output_tokens=counts.output, usd=usd)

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
