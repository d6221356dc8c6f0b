# A deployment on Azure: export AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_API_KEY, then run pytest --agent=azure
provider: azure
model: my-deployment
