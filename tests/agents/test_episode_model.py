"""``episode.model``, the examples that use it, and what a run says of its cost beforehand."""

import re
import shutil
import socket
from urllib.parse import urlsplit

import pytest
from model_server import ModelServer, call, refuse
from named_problems import RIGHT, Cases, case_of, write_problems

from pytest_dsbench import Bench
from pytest_dsbench.agents.files import presets
from pytest_dsbench.core.errors import SettingsError
from support import ROOT

PRICED = "{model: m, retries: 0, prices: {input: 10000, output: 0}}"  # A dollar a reply.


@pytest.mark.parametrize("example", ["pydantic_agent", "openai_agent"])
@pytest.mark.slow
def test_a_framework_is_metered_and_limited(project, example):
    look = call("bash", command="echo looked")
    scripts = {
        "solves": (lambda request: call("submit", code=RIGHT) if request.results else look, "passed"),
        "replies": (lambda request: RIGHT, "passed"),
        "loops": (lambda request: look, "turn_limit"),
        "down": (lambda request: refuse(500, "Down."), "api_error"),
        "too_long": (lambda request: refuse(400, "The maximum context length is 9 tokens."), "context_limit"),
    }
    project.write("m.yaml", PRICED)
    with ModelServer(lambda request: scripts[case_of(request)][0](request)) as server:
        options = [f"--agent={ROOT}/agents/{example}.py", "--dsbench-model=m.yaml", "--dsbench-max-turns=3"]
        run = project.pytest(*options, "--dsbench-concurrency=5", data=write_problems(project, scripts), env=server.env)
    cases = Cases(run, scripts, server)
    assert {name: cases.status(name) for name in scripts} == {name: status for name, (_, status) in scripts.items()}
    assert [cases.result(name)["usage"]["cost"] for name in ("solves", "replies", "loops")] == [2, 1, 3]
    assert [event["kind"] for event in cases.events("solves")] == ["prompt", *["model", "tool_call", "tool_result"] * 2]
    assert "call submit once" in cases.requests("solves")[0].system


def test_the_cap_stops_an_agent_that_swallows_errors(project):
    project.write("m.yaml", PRICED)
    project.write(
        "a.py",
        """
        def agent(episode):
            for _ in range(5):
                try:
                    episode.model.ask(episode.prompt, system=episode.instructions)
                except Exception:
                    pass
            return "result = None"
        """,
    )
    with ModelServer(lambda request: "Hm.") as server:
        options = ["--agent=a.py", "--dsbench-model=m.yaml", "--dsbench-max-cost=2"]
        run = project.pytest(*options, data=write_problems(project, ["a"]), env=server.env)
    assert (run.statuses, len(server.requests)) == ({"pandas-000": "stopped"}, 2)
    assert "model.identity" in (run.folder / "run.json").read_text()


def test_a_function_asks_its_model_whose_address_ends_with_the_episode(project):
    addresses = []

    async def agent(episode):
        addresses.append(urlsplit(episode.model.base_url))
        return await episode.model.aask(episode.prompt)

    data = write_problems(project, ["a"])
    with ModelServer(lambda request: RIGHT) as server:
        path = project.write("m.yaml", f"{{model: m, base_url: '{server.url}'}}")
        with Bench(data=data, model=path) as bench:
            result = bench.run(bench.tasks()[0], agent)
    assert (result.status, result.usage.input_tokens, result.turns) == ("passed", 100, 1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((addresses[0].hostname, addresses[0].port))
    with Bench(data=data) as bench:
        assert "--dsbench-model" in bench.run(bench.tasks()[0], agent).message


@pytest.mark.slow
def test_a_paid_run_begins_with_an_estimate(project):
    project.write("m.yaml", "{model: m, mode: direct, max_tokens: 500, prices: {input: 0, output: 1000}}")
    with ModelServer(lambda request: RIGHT) as server:
        run = project.pytest(
            "--agent=m.yaml", "--dsbench-epochs=2", data=write_problems(project, "abc"), env=server.env
        )
    assert re.search(r"estimate: roughly \$3\.00 at the agent file's prices", run.output)


def test_a_preset_can_be_named_extended_or_copied(project):
    def load(name):
        return Bench(project.path, agent=name, data="starter").load_agent()

    copy = project.write("agents/mine.yaml", "")
    shutil.copy(presets()["claude-code"], copy)
    copy.write_text(re.sub(r"@\d[\d.]+", "@9.9.9", copy.read_text()))
    project.write("agents/qwen3.yaml", "model: qwen")
    named, copied = load("claude-code:a"), load("mine:a")
    assert (named.label, named.concurrent, copied.model.config.provider) == ("claude-code:a", True, "anthropic")
    assert "@9.9.9" in copied.identity
    assert named.identity != load("claude-code:b").identity
    assert load("mini-swe-agent:google:a").model.config.provider == "google"
    assert load("qwen3:8b").model.config.model == "qwen3:8b"
    assert load(str(ROOT / "agents/coding.yaml")).settings["install"] == load("codex:a").settings["install"]
    with pytest.raises(SettingsError, match="codex:MODEL"):
        load("codex")
