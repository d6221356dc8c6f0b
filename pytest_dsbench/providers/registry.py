"""The providers, by their names in an agent file."""

from pytest_dsbench.providers.anthropic_api import AnthropicEndpoint
from pytest_dsbench.providers.endpoint import Endpoint
from pytest_dsbench.providers.google_api import GoogleEndpoint
from pytest_dsbench.providers.openai_api import AzureEndpoint, OpenAIEndpoint

PROVIDERS: dict[str, type[Endpoint]] = {
    "openai": OpenAIEndpoint,
    "azure": AzureEndpoint,
    "anthropic": AnthropicEndpoint,
    "google": GoogleEndpoint,
}
