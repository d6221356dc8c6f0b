# A coding CLI with settings of its own: export OPENAI_API_KEY, then run pytest --agent=coding
# Without them, --agent=codex:gpt-5.5 is enough.
preset: codex
model: {model: gpt-5.5, reasoning_effort: high}
limits: {turns: 60, tokens: 2000000}
