"""What a model's tokens cost, and how many fit: from the user's file, or else from the table of genai-prices."""

import threading
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Billing
from pytest_dsbench.providers.streams import is_stream

_BYTES_A_TOKEN = 4
_loading = threading.Lock()


class Tariff:
    """The table is asked by the server's address, because a model on one's own machine has no list price."""

    def __init__(self, config: ModelConfig, address: str) -> None:
        self._config, self._address = config, address

    @property
    def is_known(self) -> bool:
        return self.priced(Usage(1, 0, 1)).cost is not None

    @property
    def source(self) -> str:
        """Where the prices come from, for the run's header."""
        if self._config.prices or not self._listed:
            return "the agent file's prices"
        name = f"{self._listed.provider.id}/{self._listed.model.id}"
        return f"the prices of {name} in genai-prices {version('genai-prices')}"

    @property
    def context_window(self) -> int | None:
        if self._config.context_window or not self._listed:
            return self._config.context_window
        size: int = self._listed.model.context_window or 0
        return size if size > (self._config.cap or 0) else None

    def priced(self, usage: Usage, billing: Billing | None = None) -> Usage:
        """Adds the cost: by the user's prices, else as the server states it, else by the table."""
        billing = billing or Billing()
        if billing.cost is not None and not self._config.prices:
            return replace(usage, cost=billing.cost)
        if usage.input_tokens is None or usage.output_tokens is None:
            return usage
        cached = min(usage.cached_tokens or 0, usage.input_tokens)
        written = min(billing.cache_writes, usage.input_tokens - cached)
        if prices := self._config.prices:
            cost = (usage.input_tokens - cached - written) * prices.input + usage.output_tokens * prices.output
            cost += cached * (prices.input if prices.cached is None else prices.cached)
            cost += written * (prices.input if prices.cache_write is None else prices.cache_write)
            return replace(usage, cost=cost / 1e6)
        if not self._listed or self._listed.model_price.input_mtok is None:
            return usage

        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(written, billing.hour_cache_writes),
        )
        context = {"service_tier": billing.service_tier, "speed": billing.speed}
        price = self._listed.model.calc_price(counts, self._listed.provider, price_context=context)
        return replace(usage, cost=float(price.total_price))

    @cached_property
    def _listed(self) -> Any:
        config = self._config
        if not (config.priced_as or self._address.startswith("https://")):
            return None
        with _loading:
            import genai_prices

            nothing = genai_prices.Usage(input_tokens=0)
            provider, _, model = (config.priced_as or "").partition("/")
            try:
                if provider:
                    return genai_prices.calc_price(nothing, model or config.model, provider_id=provider)
                return genai_prices.calc_price(nothing, config.model, provider_api_url=self._address)
            except LookupError:
                if not provider:
                    return None
        raise SettingsError(
            f"priced_as: genai-prices {version('genai-prices')} has no {provider}/{model or config.model}. "
            "Write PROVIDER/MODEL, such as openai/gpt-5, or give prices.",
            fatal=True,
        )


class UsualReply:
    """What a model's whole replies have been billed for. One that breaks off is billed too, but tells no usage."""

    def __init__(self) -> None:
        self._count = self._bytes = 0
        self._total = Usage(0, 0, 0, 0, 0.0)
        self._lock = threading.Lock()

    def add(self, request_bytes: int, usage: Usage) -> None:
        if usage.input_tokens:
            with self._lock:
                self._count, self._bytes = self._count + 1, self._bytes + request_bytes
                self._total += replace(usage, cached_tokens=usage.cached_tokens or 0)

    def cost_of_broken(self, request_bytes: int, received: bytes, tariff: Tariff) -> float:
        """An estimate. It is 0 unless the server had begun to stream a reply, and its prices are known."""
        events = received.count(b"data:")
        if not (is_stream(received) and events) or (events == 1 and b'"error"' in received):
            return 0.0
        with self._lock:
            count, size, total = self._count, self._bytes, self._total
        if not count:
            return tariff.priced(Usage(request_bytes // _BYTES_A_TOKEN, 0, events)).cost or 0.0
        read, cached = (
            round((tokens or 0) * request_bytes / size) for tokens in (total.input_tokens, total.cached_tokens)
        )
        written = max(events, round((total.output_tokens or 0) / count))  # An event has a token at least.
        return tariff.priced(Usage(read, cached, written)).cost or (total.cost or 0.0) / count
