"""Each suite gives the same rewards over HTTP, in plain Python and under pytest."""

import base64
import json
import re
import shutil
import subprocess
import sys

import pytest
from aiohttp import ClientResponseError
from model_server import ModelServer, refuse
from openreward.api.errors import ToolFailed
from serving import client_environment, serve

from pytest_dsbench import Bench
from support import ROOT, Project

STARTER = ROOT / "pytest_dsbench" / "data" / "starter"
NAMES = {"ds1000": "DS1000", "analysis": "DSBenchAnalysis", "modeling": "DSBenchModeling"}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def roughly_right():
    header, *rows = (STARTER / "data_modeling/tasks/ferry-delays/answers.csv").read_text().splitlines()
    return "\n".join([header, *(f"{row.split(',')[0]},{float(row.split(',')[1]) + 1}" for row in rows)])


PLAYS = {
    "pandas-000": [["bash", {"command": "true"}], ["submit", {"code": "result = df.groupby('branch').days.sum()"}]],
    "pandas-001": [["submit", {"code": "result = df"}]],
    "c90-q01": [["answer", {"answer": "**C**"}]],
    "c90-q03": [["answer", {"answer": 55475}]],
    "ferry-delays": [
        ["answer", {"path_to_submission": "not-yet.csv"}],
        ["create", {"path": "out.csv", "content": roughly_right()}],
        ["answer", {"path_to_submission": "out.csv"}],
    ],
    "seed-sprouting": [["answer", {"path_to_submission": "input/test.csv"}]],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The starter set, with challenges that have a picture, have lost their workbook, and must be given as files."""
    folder = tmp_path_factory.mktemp("served")
    analysis = shutil.copytree(STARTER, folder / "data") / "data_analysis"
    challenge = json.loads((analysis / "data.json").read_text())
    for name in ("00000091", "00000092", "00000093"):
        shutil.copytree(analysis / "data/00000090", analysis / "data" / name)
    (analysis / "data/00000091/chart.png").write_bytes(PIXEL)
    (analysis / "data/00000092/skerry-ferries.xlsx").unlink()
    (analysis / "data/00000093/rules.md").write_text("No sailings on Sundays.")
    more = [{"id": "00000091", "files": [*challenge["files"], "chart.png"]}, {"id": "00000092"}, {"id": "00000093"}]
    (analysis / "data.json").write_text("".join(json.dumps(challenge | changes) + "\n" for changes in [{}, *more]))
    with serve(data=folder / "data") as served:
        served.data = folder / "data"
        yield served


@pytest.fixture
def environments(server):
    with server.client() as client:
        yield client.environments


def session_of(environment, task_id):
    return environment.session(next(task for task in environment.list_tasks("test") if task.task_spec["id"] == task_id))


@pytest.mark.slow
def test_rewards_are_those_of_pytest_and_of_plain_python(server, environments, project):
    agent = f"def agent(episode):\n    for tool, arguments in {PLAYS!r}[episode.task.id]:\n"
    project.write("agents/plays.py", agent + "        episode.call(tool, **arguments)\n")
    results = project.pytest("--agent=plays", "-k", " or ".join(PLAYS), data=server.data).results
    rewards = {task: result["reward"] for task, result in results.items()}
    assert 0 < rewards.pop("ferry-delays") < 1
    assert rewards == {"pandas-000": 1, "pandas-001": 0, "c90-q01": 1, "c90-q03": 0, "seed-sprouting": 0}

    with Bench(data=server.data) as bench:
        for task in [task for task in bench.tasks() if task.id in PLAYS]:
            environment, expected = environments.get(NAMES[task.suite]), results[task.id]
            with session_of(environment, task.id) as session, bench.episode(task) as episode:
                assert session.get_prompt()[0].text == f"{episode.instructions}\n\n{episode.prompt}"
                tools = [(tool.name, tool.description, tool.parameters) for tool in episode.tools]
                for listed in (environment.list_tools(), session.list_tools()):
                    assert [(tool.name, tool.description, tool.input_schema) for tool in listed] == tools
                for tool, arguments in PLAYS[task.id]:
                    output = session.call_tool(tool, arguments)
                    assert output.blocks[0].text == episode.call(tool, **arguments)
                    assert (output.finished, output.reward is not None) == (episode.finished, episode.finished)
                assert output.reward == bench.grade(episode).reward == expected["reward"]
                assert output.metadata == {"status": expected["status"]}


def test_every_way_to_name_an_environment_leads_to_its_own_tasks(server, environments):
    with Bench(data=server.data) as bench:
        for suite, name in NAMES.items():
            specs = [{"id": task.id, "suite": suite, "tags": task.tags} for task in bench.tasks(suite)]
            for names in ((name,), (f"me/{name.lower()}",), ("dsbench", name)):
                environment = environments.get(*names)
                assert environment.list_splits() == ["test"]
                assert [task.task_spec for task in environment.list_tasks("test")] == specs
    with environments.get("DSBenchAnalysis").session(split="test", index=0) as session:
        assert session.call_tool("answer", {"answer": "C"}).reward == 1


def test_a_prompt_has_its_images(environments):
    with session_of(environments.get("DSBenchAnalysis"), "c91-q01") as session:
        _, image = session.get_prompt()
        system, user = session.get_messages()
    assert (image.mimeType, base64.b64decode(image.data)) == ("image/png", PIXEL)
    assert (system.role, user.role, user.blocks[1]) == ("system", "user", image)


def test_view_gives_an_image_block(environments):
    with session_of(environments.get("DSBenchModeling"), "ferry-delays") as session:
        session.call_tool("bash", {"command": "python -c \"import PIL.Image as I; I.new('L', (4, 3)).save('a.png')\""})
        text, image = session.call_tool("view", {"path": "a.png"}).blocks
    assert (text.text, image.mimeType) == ("[a.png is an image of 4 x 3 pixels]", "image/png")
    assert base64.b64decode(image.data).startswith(b"\x89PNG")


def test_a_task_that_is_given_as_files_lists_bash(environments):
    with session_of(environments.get("DSBenchAnalysis"), "c93-q01") as session:
        assert sorted(tool.name for tool in session.list_tools()) == ["answer", "bash"]
        assert "Sundays" in session.call_tool("bash", {"command": "cat input/rules.md"}).blocks[0].text


def test_missing_data_is_an_error(environments):
    with session_of(environments.get("DSBenchAnalysis"), "c92-q01") as session:
        for request in (session.get_prompt, lambda: session.call_tool("answer", {"answer": "C"})):
            with pytest.raises(ClientResponseError, match=r"500.*data_error.*skerry-ferries"):
                request()


def test_a_judges_outage_is_an_error_that_quotes_nothing(project):
    config = project.write("judge.yaml", "model: test-model\nretries: 0\n")
    with (
        ModelServer(lambda request: refuse(500, "Cannot compare with Corran.")) as judge,
        serve("analysis", f"--judge={config}", env=judge.env) as served,
        served.client() as client,
        session_of(client.environments.get("DSBenchAnalysis"), "c90-q04") as session,
    ):
        with pytest.raises(ToolFailed, match="judge_error") as failure:
            session.call_tool("answer", {"answer": "the second of the boats"})
        assert "Corran" not in str(failure.value)
        assert "Cannot compare with Corran" in served.log


@pytest.mark.slow
def test_the_manuals_examples_run(server):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "serve.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        program = example.replace("http://127.0.0.1:8080", server.url)
        env = {**Project(ROOT).env, **client_environment(server.url)}
        done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
        expected = re.findall(r"# prints (.*)", example)
        assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, expected), done.stderr
