import os

import pytest


@pytest.fixture(autouse=True)
def no_endpoint(monkeypatch):
    """No test may find a real key or address."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
