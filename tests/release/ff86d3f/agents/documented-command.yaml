command: input/cli/bin/my-cli --prompt-file "$DSBENCH_PROMPT"
mounts: {cli: ~/tools/my-cli}
env: [MY_CLI_API_KEY, MY_CLI_COLOR=never]
network: true
limits: {seconds: 900}
