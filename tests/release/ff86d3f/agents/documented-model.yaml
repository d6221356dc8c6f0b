model: my-model
base_url: http://localhost:8000/v1
api_key_env: MY_KEY
temperature: 0.2
context_window: 128000
prices: {input: 2.5, cached: 1.25, output: 10}
limits: {turns: 10}
