"""Grading again keeps what the first run was and cost, and pays for none of it."""

import json
from pathlib import Path

import pytest
from model_server import ModelServer, refuse
from runs.kit import PRICED_MODEL, asked, run_info, solve

from pytest_dsbench import Bench, Outage
from support import Run, properties

KEPT = ("usage", "turns", "agent_seconds", "model_seconds", "status")


@pytest.fixture
def server(quiz, monkeypatch):
    """The run ``first`` has cost $7 for its answers, and $2 for episodes that were cut off. One task is an error."""
    quiz.write("agents/priced.yaml", f"{PRICED_MODEL}temperature: 0.3")
    quiz.write("agents/judge.yaml", "{model: judge, prices: {input: 100, output: 0}}")
    monkeypatch.chdir(quiz.path)
    with ModelServer(lambda request: refuse(500, "Down.") if asked(request) == 104 else solve(request)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with Bench(data="quiz", out="first", workbooks="text", max_tokens=5000) as bench:
            list(bench.run_many(bench.tasks()[:8], "priced"))
        with (quiz.path / "first/spend.jsonl").open("a") as file:
            file.write('{"cost": 2}\n')
        yield server


def again(source, out, **settings):
    with Bench(data="quiz", out=out, **settings) as bench:
        list(bench.run_many(bench.tasks()[:8], f"replay:{source}"))
    return Run(0, "", Path(out))


def test_it_keeps_the_agent_its_settings_and_its_figures(server, quiz):
    first = Run(0, "", quiz.path / "first")
    again("first", "second", max_tokens=1)
    again("first", "second", resume="latest")  # The error is replayed once more.
    for run in (Run(0, "", quiz.path / "second"), again("second", "third")):
        then, now = run_info(first.folder), run_info(run.folder)
        assert (now["agent"], now["agent_settings"]) == ("priced", then["agent_settings"])
        assert (now["agent_settings"]["mode"], now["settings"]["max_tokens"]) == ("direct", 5000)
        assert now["fingerprint"].pop("replay").startswith("replay@")
        assert now["fingerprint"] == then["fingerprint"]
        for name, result in first.results.items():
            assert [run.results[name][key] for key in KEPT] == [result[key] for key in KEPT]
        assert (properties(run.junit)["cost"], properties(run.junit)["input_tokens"]) == ("9.0", "700")
        assert not (run.folder / "spend.jsonl").exists()
    assert len(server.requests) == 8
    with pytest.raises(Outage, match="replay is replay@"), Bench(data="quiz", resume="second") as bench:
        bench.run("c01-q04", "priced")


def test_only_the_new_judge_counts_against_the_cap(server, quiz):
    server.script = lambda request: "True"
    run = again("first", "judged", judge="judge", max_cost=0.5)
    graded = [result for result in run.results.values() if result["reward"] is not None]
    assert [result["usage"]["cost"] for result in graded] == [1] * 7
    spends = [json.loads(line)["cost"] for line in (run.folder / "spend.jsonl").read_text().splitlines()]
    assert 0 < sum(spends) == pytest.approx(sum(r["judge_usage"]["cost"] for r in graded if r["judge_usage"]))
    info = run_info(run.folder)
    assert "judge" in info["fingerprint"]["analysis.grader"]
    assert "rules" in info["first_run"]["fingerprint"]["analysis.grader"]
    assert properties(run.junit)["cost"] == "9.0"
