# A program as the agent: pytest --agent=command --dsbench-data=starter
# It runs in the task's sandbox, reads prompt.md and writes the file that $DSBENCH_ANSWER names.
command: bash input/guess.sh
mounts: [programs/guess.sh]
limits: {seconds: 600}
# A program that needs a model finds an address and a dummy key in OPENAI_BASE_URL and OPENAI_API_KEY:
# model: gpt-4o-mini
