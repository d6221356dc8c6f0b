"""llama.cpp with a small model. It solves little, but nothing that happens may be an error of ours."""

import json
import os

import pytest
from llama_server import llama_server

from pytest_dsbench.core.errors import ApiError, Status
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.model import Model

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if "DSBENCH_TEST_LLAMA" not in os.environ:
        pytest.skip("needs DSBENCH_TEST_LLAMA naming llama.cpp's llama-server")
    with llama_server(tmp_path_factory.mktemp("llama"), context=4096) as address:
        yield address


def test_it_answers_and_its_overflow_is_recognised(url):
    model = Model(ModelConfig(model="small", base_url=url, mode="direct", max_tokens=12))
    assert "Paris" in model.ask(Conversation("", "What is the capital of France?")).text
    with pytest.raises(ApiError) as failed:
        model.ask(Conversation("", "1," * 5000))
    assert failed.value.kind is Kind.CONTEXT


def test_a_sample_of_every_suite_completes(project, url):
    agent = {"model": "small", "base_url": url, "temperature": 0, "max_completion_tokens": 100, "limits": {"turns": 3}}
    project.write("small.yaml", json.dumps(agent))
    run = project.pytest("--agent=small.yaml", "-k", "pandas-000 or c90-q01 or ferry")
    assert "small refuses images, so they are left out" in run.output
    assert sorted(result["suite"] for result in run.results.values()) == ["analysis", "ds1000", "modeling"]
    for result in run.results.values():
        assert Status(result["status"]).outcome != "error", result["message"]
        assert result["usage"]["input_tokens"] > 100
        assert 0 < result["usage"]["output_tokens"] <= 100 * result["turns"]
