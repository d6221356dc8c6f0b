"""Several agents in one command."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest
from engine.servers import Gate
from model_server import ModelServer, refuse
from runs.kit import PRICED_MODEL, asked, calls, run_info, verdicts

from pytest_dsbench import Bench, read_runs
from pytest_dsbench.store.folder import read_run
from support import properties, wait_for

GRID = f"{PRICED_MODEL}sweep: {{model: [a, b, c], reasoning_effort: [low, high]}}"
NAMES = [f"grid-{model}-{effort}" for model in "abc" for effort in ("low", "high")]
CODES = pytest.ExitCode


def who(request):
    return f"grid-{request.body['model']}-{request.body['reasoning_effort']}"


def skill(request):
    """Each agent is wrong on other questions."""
    number = asked(request)
    return str(2 * number + (number % (2 + NAMES.index(who(request))) == 0))


def sweep(project, *arguments, **keywords):
    return project.pytest("--dsbench-out=sweep", *arguments, data="quiz", out=False, **keywords)


def graded(folder):
    return {result.name for result in read_run(folder).results if result.reward is not None}


@pytest.fixture
def server(quiz):
    quiz.write("agents/grid.yaml", GRID)
    with ModelServer(skill) as server:
        quiz.env |= server.env
        yield server


def test_six_agents_under_one_cap_are_killed_and_resumed_and_give_the_results_of_six_runs(
    quiz, server, dsbench, monkeypatch
):
    folder = quiz.path / "sweep"
    capped = sweep(quiz, "--agent=grid", "--dsbench-max-cost=40")
    assert capped.code == CODES.INTERRUPTED
    assert "stopped: all agents: the run has spent $36.0000" in capped.output
    assert "estimate: roughly $" in capped.output
    assert len({frozenset(graded(folder / name)) for name in NAMES}) == 1, "all have done the same tasks"
    assert len(server.requests) == 36

    server.script = gate = Gate(skill, free=40)
    options = ("--agent=grid", "--dsbench-max-cost=500", "--dsbench-resume")
    process = quiz.start("pytest", *options, "--dsbench-data=quiz", "--dsbench-out=sweep")
    wait_for(lambda: gate.held and sum(len(graded(folder / name)) for name in NAMES) == 76)
    process.kill()
    process.communicate()
    gate.open.set()
    server.wait_until_idle()
    done = {(name, task) for name in NAMES for task in graded(folder / name)}

    server.requests.clear()
    resumed = sweep(quiz, *options, "--junitxml=all.xml")
    assert (resumed.code, "spent in all: $144.0000" in resumed.output) == (CODES.TESTS_FAILED, True)
    again = Counter(
        (who(r), "c{:02d}-q{:02d}".format(*(n + 1 for n in divmod(asked(r) - 101, 4)))) for r in server.requests
    )
    assert (max(again.values()), again.keys() & done) == (1, set())

    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    for name in NAMES:
        _, model, effort = name.split("-")
        file = quiz.write(f"{name}.yaml", PRICED_MODEL.replace("test-model", model) + f"reasoning_effort: {effort}")
        with Bench(data=quiz.path / "quiz", out=quiz.path / name) as bench:
            list(bench.run_many(bench.tasks(), str(file)))
        assert verdicts(folder / name) == verdicts(quiz.path / name)
        for key in ("agent", "fingerprint", "agent_settings"):
            assert run_info(folder / name)[key] == run_info(quiz.path / name)[key]

    suites = ElementTree.parse(quiz.path / "all.xml").getroot()
    assert [(properties(suite)["agent"], properties(suite)["cost"]) for suite in suites] == [(n, "24.0") for n in NAMES]
    assert len({case.get("name") for case in suites.iter("testcase")}) == 144
    costs = read_runs(folder).groupby(["model", "reasoning_effort", "mode"])["cost"].sum()
    assert dict(costs) == {(model, effort, "direct"): 24 for model in "abc" for effort in ("low", "high")}
    assert "| A | grid-a-low | 50.0 " in dsbench("compare", folder, "--markdown").output
    assert "== F against A" in dsbench("compare", folder).output
    assert dsbench("report", folder, "--fail-under=analysis:0.6").code == 1
    assert dsbench("view", folder, f"--export={quiz.path / 'site'}").code == 0

    server.requests.clear()
    quiz.write("agents/judge.yaml", "{model: judge, prices: {input: 100, output: 0}}")
    server.script = lambda request: "True"
    regraded = quiz.pytest(
        "--agent=replay:sweep", "--dsbench-judge=judge", "-k", "c01 and not (a-high and q02)", data="quiz"
    )
    spent = [read_run(regraded.folder / name).spent for name in NAMES]
    assert spent == pytest.approx([0.02, 0, 0.01, 0, 0.01, 0]), "each run pays the judge for its own wrong answers"
    assert [run_info(regraded.folder / name)["agent"] for name in NAMES] == NAMES


def test_a_refused_key_stops_only_its_agent_and_a_bare_resume_finishes_it(quiz, server):
    """One is refused by the check, and another at its first task. Workers run the Python agent."""
    refusal = refuse(401, "Incorrect API key provided.", code="invalid_api_key")
    server.on_check = lambda request: refusal if who(request) == "grid-a-low" else "OK"
    server.script = lambda request: refusal if who(request) == "grid-b-low" else skill(request)
    options = ("--agent=grid", "--agent=solver", "--dsbench-max-cost=500")
    first = quiz.pytest(*options, "--dsbench-sample=4", "--dsbench-epochs=2", "-n2", data="quiz", out=False)
    (folder,) = (quiz.path / "reports/sweep").iterdir()
    assert first.code == CODES.INTERRUPTED
    stops = [line for line in first.output.splitlines() if line.startswith("stopped: ")]
    assert [name for name in NAMES if name in "".join(stops)] == ["grid-a-low", "grid-b-low"]
    assert [len(graded(folder / name)) for name in (*NAMES, "solver")] == [0, 8, 0, 8, 8, 8, 8]

    server.on_check, server.script = (lambda request: "OK"), skill
    server.requests.clear()
    second = quiz.pytest(*options, "--dsbench-resume", "--dsbench-fail-under=analysis:0", data="quiz", out=False)
    assert second.code == CODES.OK
    assert Counter(map(who, server.requests)) == {"grid-a-low": 8, "grid-b-low": 8}
    assert (graded(folder / "grid-a-low"), len(calls(quiz))) == (graded(folder / "solver"), 8)

    alone = quiz.pytest("--agent=solver", "--dsbench-resume", f"--dsbench-out={folder}", data="quiz", out=False)
    assert (alone.code, "already holds a sweep" in alone.output) == (CODES.USAGE_ERROR, True)


def test_a_fixture_wraps_each_agent_and_shards_of_a_sweep_merge(quiz, unbroken, dsbench):
    quiz.write("agents/zero.py", "def agent(episode): return '0'")
    fixture = "import pytest\n@pytest.fixture\ndef agent({}):\n    return lambda episode: {}"
    quiz.write("conftest.py", fixture.format("agent", "agent(episode)"))
    quiz.write("pytest.ini", "[pytest]\naddopts = --dsbench-agent=reference")
    options = ("--agent=solver", "--dsbench-agent", "zero")
    shards = [quiz.pytest(*options, f"--dsbench-shard={number}/2", data="quiz").folder for number in (1, 2)]
    assert dsbench("merge", *shards, "--out", quiz.path / "merged").code == 0
    assert json.loads((quiz.path / "merged/sweep.json").read_text())["agents"] == ["solver", "zero"]
    assert verdicts(quiz.path / "merged/solver") == unbroken
    assert [reward for _, reward, _ in verdicts(quiz.path / "merged/zero").values()] == [0] * 24

    quiz.write("conftest.py", fixture.format("", "'1'"))
    replaced = quiz.pytest(*options, "dsbench/analysis::test_task[c01-q01]", data="quiz")
    assert (replaced.code, "fixture replaces the named agents" in replaced.output) == (CODES.USAGE_ERROR, True)
    assert not replaced.folder.exists()


@pytest.mark.slow
def test_a_worker_with_files_of_its_own_runs_a_sweep_and_its_refused_key_stops_one_agent(quiz, server):
    server.on_check = lambda request: refuse(401, "Incorrect API key.") if who(request) == "grid-c-high" else "OK"
    run = sweep(quiz, "--agent=grid", "-k", "c01", f"--tx=popen//chdir={quiz.path}", "--dsbench-max-cost=99")
    assert (run.code, "spent in all: $20.0000" in run.output) == (CODES.INTERRUPTED, True)
    assert [len(graded(quiz.path / "sweep" / name)) for name in NAMES] == [4, 4, 4, 4, 4, 0]
