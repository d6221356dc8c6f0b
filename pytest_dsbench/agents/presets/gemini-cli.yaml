# Google's Gemini CLI: pytest --agent=gemini-cli:MODEL
install: {npm: ["@google/gemini-cli@0.72.0"]}
model: {provider: google}
overhead_tokens: 15000
keep: [~/gemini.jsonl]
env: {GEMINI_CLI_NO_RELAUNCH: true}
# Left alone, it swaps some models for newer ones, and gives side jobs to others.
command: |
  mkdir -p ~/.gemini
  cat > ~/.gemini/settings.json <<END
  {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    "privacy": {"usageStatisticsEnabled": false},
    "telemetry": {"enabled": false},
    "tools": {"exclude": ["google_web_search", "web_fetch"], "shell": {"inactivityTimeout": $DSBENCH_COMMAND_SECONDS}},
    "experimental": {"dynamicModelConfiguration": true},
    "modelConfigs": {
      "modelIdResolutions": {"$DSBENCH_MODEL": {"default": "$DSBENCH_MODEL", "contexts": []}},
      "customOverrides": [{"match": {"model": "base"}, "modelConfig": {"model": "$DSBENCH_MODEL"}}]
    }
  }
  END
  gemini --model "$DSBENCH_MODEL" --yolo --skip-trust --output-format stream-json > ~/gemini.jsonl
