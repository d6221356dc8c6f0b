# A hosted model: export OPENAI_API_KEY, then run pytest --agent=hosted -n 16
# For OpenRouter, add `base_url: https://openrouter.ai/api/v1` and `api_key_env: OPENROUTER_API_KEY`.
model: gpt-4o-mini
context_window: 128000
# Dollars a million tokens. Copy the current ones from the provider's price list.
prices: {input: 0.15, cached: 0.075, output: 0.60}
