# A small model on this machine. Start `transformers serve`, then run pytest --agent=local -k pandas
# vLLM listens at the same address, llama.cpp at port 8080 and Ollama at 11434.
model: HuggingFaceTB/SmolLM2-135M-Instruct
base_url: http://localhost:8000/v1
mode: direct
max_tokens: 256
context_window: 8192
images: false
