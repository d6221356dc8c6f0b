# Anthropic's Claude Code: pytest --agent=claude-code:MODEL
install: {npm: ["@anthropic-ai/claude-code@2.1.358"]}
model: {provider: anthropic}
overhead_tokens: 15000
keep: [~/claude.jsonl]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
  DISABLE_AUTOUPDATER: 1
  DISABLE_ERROR_REPORTING: 1
  DISABLE_TELEMETRY: 1
  IS_SANDBOX: 1
  API_TIMEOUT_MS: 86400000
  CLAUDE_STREAM_IDLE_TIMEOUT_MS: 86400000
command: |
  export ANTHROPIC_DEFAULT_{FABLE,OPUS,SONNET,HAIKU}_MODEL="$DSBENCH_MODEL" CLAUDE_CODE_SUBAGENT_MODEL="$DSBENCH_MODEL"
  export CLAUDE_CODE_TMPDIR=$TMPDIR
  export BASH_DEFAULT_TIMEOUT_MS=${BASH_DEFAULT_TIMEOUT_MS:-${DSBENCH_COMMAND_SECONDS}000}
  export BASH_MAX_TIMEOUT_MS=${BASH_MAX_TIMEOUT_MS:-$BASH_DEFAULT_TIMEOUT_MS}
  "$DSBENCH_INSTALL"/npm/node_modules/@anthropic-ai/claude-code-linux-*64/claude --print --model "$DSBENCH_MODEL" \
    ${DSBENCH_EFFORT:+--effort "$DSBENCH_EFFORT"} --dangerously-skip-permissions --disallowedTools WebSearch WebFetch \
    --no-session-persistence --output-format stream-json --verbose > ~/claude.jsonl
