# mini-swe-agent: pytest --agent=mini-swe-agent:MODEL, or mini-swe-agent:anthropic:MODEL, or mini-swe-agent:google:MODEL
install: {pip: [mini-swe-agent==2.4.6, litellm==1.115.1]}
model: {}
overhead_tokens: 1500
keep: [~/mini.json]
env:
  LITELLM_LOCAL_MODEL_COST_MAP: true
  MSWEA_CONFIGURED: true
  MSWEA_COST_TRACKING: ignore_errors
  MSWEA_SILENT_STARTUP: true
command: |
  case $DSBENCH_PROVIDER in anthropic) api=anthropic ;; google) api=gemini ;; *) api=openai ;; esac
  # From GPT-5.6, and from GPT-5.4 with a reasoning effort, Chat Completions refuses tools.
  case $api:$DSBENCH_API:${DSBENCH_MODEL,,}:$DSBENCH_EFFORT in
    openai:responses:* | openai::gpt-5.[6-9]* | openai::gpt-5.[1-9][0-9]* | openai::gpt-[6-9]* | openai::gpt-5.[45]*:?*)
      class=litellm_response stateless=', store: false, include: [reasoning.encrypted_content]' ;;
  esac
  # The prompt may be too long for an argument.
  PYTHONPATH=$DSBENCH_INSTALL/pip python -c 'import sys, yaml; print(yaml.dump({"run": {"task": sys.stdin.read()}}))' > ~/task.yaml
  cat >> ~/task.yaml <<END
  environment: {timeout: $DSBENCH_COMMAND_SECONDS}
  model: {model_kwargs: {timeout: 86400 ${DSBENCH_EFFORT:+, reasoning_effort: $DSBENCH_EFFORT}$stateless}}
  END
  mini --model "$api/$DSBENCH_MODEL" --config mini.yaml --config ~/task.yaml --agent-class default --cost-limit 0 \
    ${class:+--model-class $class} --output ~/mini.json
