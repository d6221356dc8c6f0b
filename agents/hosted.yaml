# A hosted model: export OPENAI_API_KEY, then run pytest --agent=hosted -n 16
# For OpenRouter, add `base_url: https://openrouter.ai/api/v1` and `api_key_env: OPENROUTER_API_KEY`.
model: gpt-4o-mini
# Both are known for most hosted models. Yours win. Prices are in dollars a million tokens.
context_window: 128000
prices: {input: 0.15, cached: 0.075, output: 0.60}
