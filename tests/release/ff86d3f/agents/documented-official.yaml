model: my-model
mode: direct
max_tokens: 1024
stop: ["</code>", "# SOLUTION END"]
