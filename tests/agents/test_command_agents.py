"""Programs as agents, in real sandboxes."""

import shlex
from contextlib import suppress

import pytest
from model_server import KEY, ModelServer
from named_problems import RIGHT, Cases, everything_written, write_problems

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import AgentError, EpisodeOver, SettingsError
from support import ROOT, Project

OTHER = "undeclared-7c1d9e02aa"
SOLVE = f"echo {shlex.quote(RIGHT)} > $DSBENCH_ANSWER"
STEPS = {
    "solves": f"grep -q 'out/code.py' prompt.md && cmp - $DSBENCH_PROMPT && {SOLVE}",
    "wrong": "echo 'result = df' > out/code.py",
    "nothing": "true",
    "empty": "touch out/code.py",
    "link": "ln -s /etc/passwd out/code.py",
    "crashes": f'{SOLVE}; echo "API down for $MY_AUTH"; exit 3',
    "hangs": f"{SOLVE}; sleep 100",
    "tells": f'env; echo "length ${{#MY_AUTH}}"; {SOLVE}; echo "# $MY_AUTH" >> out/code.py',
    "writes_mount": f"echo x >> input/program.sh || {SOLVE}",
    "connects": f'(exec 3<>"/dev/tcp/127.0.0.1/$PORT") || {SOLVE}',
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("command"))
    branches = "".join(f"*'<{name}>'*) {step};;\n" for name, step in STEPS.items())
    (project.path / "program.sh").write_text(f'case "$(cat prompt.md)" in\n{branches}esac\n')
    with ModelServer(None) as server:
        project.write(
            "agents/cli.yaml",
            f"""
            command: [bash, input/program.sh]
            mounts: [../program.sh]
            answer: out/code.py
            env: [MY_AUTH, PORT={server.root.rpartition(":")[2]}]
            limits: {{seconds: 2}}
            """,
        )
        env = {"MY_AUTH": KEY, "OPENAI_API_KEY": OTHER}
        return Cases(project.pytest("--agent=cli", "-n2", data=write_problems(project, STEPS), env=env), STEPS)


def test_outcomes(cases):
    assert {name: cases.status(name) for name in STEPS} == {
        "solves": "passed",
        "wrong": "wrong_answer",
        "nothing": "no_answer",
        "empty": "no_answer",
        "link": "invalid",
        "crashes": "agent_error",
        "hangs": "timeout",
        "tells": "passed",
        "writes_mount": "passed",
        "connects": "passed",
    }
    assert "exit code 3: API down" in cases.result("crashes")["message"]


def test_only_declared_variables_get_in_and_they_are_masked(cases):
    output = cases.events("tells", "tool_result")[0]["text"]
    assert f"length {len(KEY)}" in output
    assert "MY_AUTH=[redacted]" in output
    assert "OPENAI_API_KEY" not in output
    assert KEY.encode() not in everything_written(cases.run)


def prompt_of(project, task, agent, **settings):
    """The prompt.md that a command agent gets."""
    project.write("agents/a.yaml", f"{{command: 'true', keep: [prompt.md], {agent}}}")
    with Bench(project.path, agent="a", data="starter", **settings) as bench, bench.episode(task) as episode:
        with suppress(EpisodeOver, AgentError):  # It neither answers nor asks its model.
            bench.load_agent().play(episode)
        return episode.files["prompt.md"].decode()


@pytest.mark.parametrize(
    ("task", "workbooks", "facts"),
    [
        ("c90-q01", "files", ["numpy-financial", "120 seconds", "2048 MB", "You have 1800 seconds"]),
        ("c90-q01", "auto", ["numpy-financial", "2048 MB"]),
        ("seed-sprouting", "files", ["lightgbm", "no network", "may take 900 seconds", "not see the score"]),
        ("pandas-000", "files", ["versions used for grading", "2048 MB"]),
    ],
)
def test_a_command_is_told_what_the_tools_would_say(project, task, workbooks, facts):
    prompt = prompt_of(project, task, "", workbooks=workbooks)
    assert [fact for fact in facts if fact not in prompt] == []
    assert " turns" not in prompt


def test_only_an_empty_system_prompt_leaves_the_limits_out(project):
    assert "2048 MB" in prompt_of(project, "pandas-000", "system_prompt: Be brief.")
    assert "2048 MB" not in prompt_of(project, "pandas-000", "system_prompt: ''")


@pytest.mark.parametrize(
    ("limits", "settings", "stated"),
    [
        ("{}", {}, "20 turns, 320,000 tokens (the input and output of all turns together) and 1,800 seconds"),
        (
            "{turns: 50, seconds: 60}",
            {},
            "50 turns, 350,000 tokens (the input and output of all turns together) and 60 seconds",
        ),
        ("{turns: 50}", {"max_turns": 5}, "5 turns, 305,000 tokens"),
        ("{tokens: 9000}", {}, "20 turns, 9,000 tokens"),
        ("{}", {"max_tokens": 7000}, "20 turns, 7,000 tokens"),
    ],
)
def test_limits_are_stated_and_only_the_default_allows_for_overhead(project, limits, settings, stated):
    with ModelServer(None) as server:
        agent = f"model: {{model: m, base_url: '{server.url}'}}, overhead_tokens: 1000, limits: {limits}"
        assert stated in prompt_of(project, "pandas-000", agent, **settings)


def test_declared_network_reaches_a_server(project):
    with ModelServer(None, models=["the-list"]) as server:
        fetch = f"import urllib.request as u; assert b'the-list' in u.urlopen('{server.url}/models').read()"
        (project.path / "program.sh").write_text(f'python -c "{fetch}" && {SOLVE}')
        project.write("agents/cli.yaml", "{command: bash input/program.sh, mounts: [../program.sh], network: true}")
        with Bench(project.path, agent="cli", data=write_problems(project, ["a"])) as bench:
            assert bench.run(bench.tasks()[0], bench.load_agent().play).reward == 1


def test_a_missing_program_stops_the_run(project):
    project.write("a.yaml", "command: no-such-program")
    run = project.pytest("--agent=a.yaml", "-k", "pandas")
    assert list(run.statuses.values()) == ["agent_error"]
    assert "no-such-program: command not found" in run.output


def test_what_cannot_work_is_refused_before_any_task(project):
    project.write("agents/a.yaml", "{command: 'true', env: [NOT_SET_ANYWHERE]}")
    with pytest.raises(SettingsError, match="NOT_SET_ANYWHERE"):
        Bench(project.path, agent="a", data="starter").load_agent().check()
    with pytest.raises(SettingsError, match="max-cost"):
        Bench(project.path, agent="a", data="starter", max_cost=1).load_agent()


@pytest.mark.parametrize("name", ["command", "scripted"])
def test_the_examples_get_an_answer_graded_in_every_suite(name):
    with Bench(ROOT, agent=name, data="starter") as bench:
        agent, suites = bench.load_agent().play, ("ds1000", "analysis", "modeling")
        statuses = {suite: bench.run(bench.tasks(suite)[0], agent).status for suite in suites}
    assert set(statuses.values()) <= {"passed", "wrong_answer"}
