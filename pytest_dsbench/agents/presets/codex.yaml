# OpenAI's Codex CLI: pytest --agent=codex:MODEL
install: {npm: ["@openai/codex@0.177.3"]}
model: {provider: openai, api: responses}
overhead_tokens: 15000
keep: [~/codex.jsonl]
command: |
  export CODEX_HOME=$HOME/.codex TMPDIR=$HOME/tmp  # It will not put apply_patch below TMPDIR.
  mkdir -p "$CODEX_HOME" "$TMPDIR"
  cat > "$CODEX_HOME/config.toml" <<END
  model_provider = "bridge"
  web_search = "disabled"
  check_for_update_on_startup = false
  allow_login_shell = false  # A login shell would reset PATH, and lose the task's Python.
  background_terminal_max_timeout = ${DSBENCH_COMMAND_SECONDS}000  # One wait can last a whole command.
  analytics.enabled = false
  feedback.enabled = false

  [features]
  api_key_model_discovery = false
  apps = false
  browser_use = false
  computer_use = false
  enable_request_compression = false
  image_generation = false
  plugins = false
  shell_snapshot = false
  unbounded_connection_retries = false

  [model_providers.bridge]
  name = "bridge"
  base_url = "$OPENAI_BASE_URL"
  env_key = "OPENAI_API_KEY"
  stream_idle_timeout_ms = 86400000
  END
  codex exec --model "$DSBENCH_MODEL" --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check \
    ${DSBENCH_EFFORT:+--config model_reasoning_effort="$DSBENCH_EFFORT"} --ephemeral --json - > ~/codex.jsonl
