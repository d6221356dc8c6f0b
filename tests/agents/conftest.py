import os

import pytest
from api_server import ApiServer


@pytest.fixture(autouse=True)
def no_endpoint(monkeypatch):
    """No test may find a real key or address."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)


@pytest.fixture
def server(monkeypatch):
    with ApiServer(lambda request: "42") as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running
    assert not running.faults
