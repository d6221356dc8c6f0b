# A program as the agent: pytest --agent=command --dsbench-data=starter
# It runs in the task's sandbox, reads prompt.md and writes the file that $DSBENCH_ANSWER names.
command: bash input/guess.sh
mounts: [programs/guess.sh]
limits: {seconds: 600}
# A coding CLI also needs its key and a way to its model:
# env: [MY_CLI_API_KEY]
# network: true
