"""``ToolEnvironments``, in this process and on a server, stepped as TRL steps them."""

import asyncio
import gc
import inspect
import json
import os
import shutil
import signal
from contextlib import suppress

import pytest
from extending.test_rules import install  # noqa: F401  (A fixture.)
from serving import alive, descendants, serve
from task_folders import write_task
from training.kit import BROKEN, RIGHT, write_data

from pytest_dsbench import Bench, Outage, ToolEnvironments
from pytest_dsbench.extend import Brief, Submission, Task, tool
from support import DATA, wait_for

LIMITS = {"graders": 1, "max_sandboxes": 2, "max_turns": 4}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DSBENCH_TOKEN", raising=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With a challenge that must be given as files, and a task that leaves files."""
    folder = tmp_path_factory.mktemp("data")
    write_data(folder)
    analysis = folder / "data_analysis"
    challenge = json.loads((analysis / "data.json").read_text())
    shutil.copytree(analysis / "data/00000090", analysis / "data/00000093")
    (analysis / "data/00000093/rules.md").write_text("No sailings on Sundays.")
    (analysis / "data.json").write_text(f"{json.dumps(challenge)}\n{json.dumps(challenge | {'id': '00000093'})}\n")
    grader = "def grade(output):\n    return {name: (output / name).exists() for name in 'ab'}\n"
    write_task(folder, "two-files", {"grade.py": grader})
    return str(folder)


@pytest.fixture(scope="module")
def bench(data):
    with Bench(data=data, **LIMITS) as bench:
        yield bench


@pytest.fixture(scope="module")
def server(data):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in LIMITS.items()]
    with serve(*options, data=data) as served:
        yield served


@pytest.fixture(params=["bench", "server"])
def place(request):
    return request.getfixturevalue(request.param)


def factory(place, suite):
    return ToolEnvironments(getattr(place, "url", place), suite)


def processes(place):
    return descendants(os.getpid() if isinstance(place, Bench) else place.process.pid)


def started(environments, *tasks):
    batch = [environments() for _ in tasks]
    for environment, row in zip(batch, environments.rows(tasks), strict=True):
        assert environment.reset(**row) is None
    return batch


def step(*calls):
    async def together():
        return await asyncio.gather(*calls)

    return asyncio.run(together())


def with_sandboxes(place, batch):
    """Has each environment start its sandbox, and gives their processes."""
    before = processes(place)
    assert step(*(environment.bash(command="echo up") for environment in batch)) == ["up\n"] * len(batch)
    found = processes(place) - before
    assert len(found) >= len(batch)
    return found


def tools_of(environment):
    names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction) if name[0] != "_"]
    return [name for name in names if name not in ("reset", "get_reward")]


def test_only_a_right_answer_within_the_limits_earns_a_reward(place):
    right, wrong, silent, idle, late, clumsy = batch = started(factory(place, "ds1000"), *["pandas-000"] * 6)
    assert tools_of(right) == ["bash", "submit"]
    calls = right.bash(command="sleep 0.3; echo a > note"), right.bash(command="cat note"), right.submit(code=RIGHT)
    outputs = step(*calls, right.submit(code="result = df"), wrong.submit(code="result = df"), idle.bash(command=":"))
    assert outputs[1:3] == ["a\n", "Submitted. The episode is over."]
    assert "did nothing" in outputs[3]
    *_, warned, _, over = step(*(late.bash(command=":") for _ in range(4)), late.submit(code=RIGHT))
    assert ("your last turn" in warned, "within 4 tool calls" in over) == (True, True)
    misuse = clumsy.submit(), clumsy.bash(**{"self": float("nan"), "\ud83d": {1}}), clumsy.submit(code=["x"])
    assert all(output.startswith("error: ") for output in step(*misuse, clumsy.submit(code=RIGHT))[:3])
    for _ in range(2):
        assert [environment.get_reward() for environment in batch] == [1, 0, 0, 0, 0, 1]
    assert "did nothing" in step(silent.submit(code=RIGHT))[0]
    assert silent.get_reward() == 0


def test_tasks_whose_tools_differ_share_one_class(place):
    environments = factory(place, "analysis")
    assert tools_of(environments()) == ["answer", "bash"]
    text, files = environments.rows(["c90-q01", "analysis/c93-q01"])
    assert "this task has only answer" in text["prompt"][0]["content"]
    assert "this task has only" not in files["prompt"][0]["content"]
    text, files = started(environments, "c90-q01", "c93-q01")
    refused, rules = step(text.bash(command="ls"), files.bash(command="cat input/rules.md"))
    assert ("no tool 'bash'" in refused, rules) == (True, "No sailings on Sundays.")
    step(text.answer(answer="C"), files.answer(answer="C"))
    assert [text.get_reward(), files.get_reward()] == [1, 1]


def test_a_file_can_be_the_answer(place, data):
    (environment,) = started(factory(place, "modeling"), "ferry-delays")
    with open(f"{data}/data_modeling/tasks/ferry-delays/answers.csv") as answers:
        create = environment.create(path="out.csv", content=answers.read())
    missing, *_ = step(
        environment.answer(path_to_submission="out.csv"), create, environment.answer(path_to_submission="out.csv")
    )
    assert (missing.startswith("error: cannot read"), environment.get_reward()) == (True, 1)


def test_a_task_of_any_kind_earns_the_share_that_its_files_deserve(place):
    both, one, unsubmitted = batch = started(factory(place, "tasks"), *["two-files"] * 3)
    whole = "touch output/a output/b"
    step(both.bash(command=whole), one.bash(command="touch output/a"), unsubmitted.bash(command=whole))
    step(both.answer(answer="Done."), one.answer(answer="Done."))
    assert [environment.get_reward() for environment in batch] == [1, 0.5, 0]


def test_a_row_without_a_prompt_gets_it_from_reset(place):
    environments = factory(place, "ds1000")
    (row,), environment = environments.rows(["pandas-000"]), environments()
    whole = "\n\n".join(message["content"] for message in row["prompt"])
    assert "A plain reply earns nothing" in whole
    assert environment.reset(task="pandas-000") == whole
    assert environment.reset(task="pandas-000", prompt=[{"role": "user", "content": ""}], level=3) == whole


def test_mistakes_are_raised(place):
    with pytest.raises(Outage, match="ds1000"):
        factory(place, "ds100")
    environment = factory(place, "ds1000")()
    for row, complaint in [({"task": "c90-q01"}, "no task c90-q01"), ({"prompt": "?"}, "in the column task")]:
        with pytest.raises(Outage, match=complaint):
            environment.reset(**row)
    with pytest.raises(Outage, match="reset"):
        environment.get_reward()


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.full)])
def test_no_sandbox_is_left_by_pooled_environments(place, count):
    """A batch also has more sandboxes at once than ``max_sandboxes``, so it would wait for itself."""
    environments = factory(place, "ds1000")
    pool, (row, broken) = [environments() for _ in range(10)], environments.rows(["pandas-000", BROKEN])
    for _ in range(count // len(pool)):
        never_starts, killed, *working = pool
        for environment in pool:
            environment.reset(**(broken if environment is never_starts else row))
        for pid in with_sandboxes(place, [killed]):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        sandboxes = with_sandboxes(place, working)
        outputs = step(killed.bash(command=":"), never_starts.bash(command=":"))
        assert all(output.startswith("error: ") for output in outputs)
        step(*(environment.submit(code=RIGHT) for environment in pool[:6]))
        assert [environment.get_reward() for environment in pool] == [None, None, 1, 1, 1, 1, 0, 0, 0, 0]
        wait_for(lambda sandboxes=sandboxes: not alive(sandboxes), 20)
        pool.append(pool.pop(0))  # An outage must not outlast its rollout.


def test_a_rollout_that_is_never_asked_for_its_reward_ends_too(place):
    with factory(place, "ds1000") as environments:
        batch = started(environments, *["pandas-000"] * 3)
        reset, forgotten, closed = (with_sandboxes(place, [environment]) for environment in batch)
        batch[0].reset(task="pandas-000")
        del batch[1]
        gc.collect()
        wait_for(lambda: not alive(reset | forgotten), 20)
        assert alive(closed)
    wait_for(lambda: not alive(closed), 20)
    assert batch[1].get_reward() is None


def test_closing_a_bench_ends_its_rollouts():
    with Bench(data="starter", workbooks="files") as bench:
        batch = started(ToolEnvironments(bench, "analysis"), "c90-q01")
        sandboxes = with_sandboxes(bench, batch)
    wait_for(lambda: not alive(sandboxes), 20)


def test_a_server_keeps_a_thinking_trainers_rollouts_ends_a_lost_ones_and_is_an_outage_once_gone(data):
    """Only this server has a short idle timeout, as a stall of that length ends any rollout."""
    with serve("analysis", "--idle-timeout=4", data=data) as server:
        environments = factory(server, "analysis")
        body = {"suite": "analysis", "action": "open", "task": "c93-q01"}
        (thinking,) = started(environments, "c93-q01")
        before = processes(server)
        key = server.request("POST", "/rollouts", json=body).json()["result"]["key"]
        body |= {"action": "call", "key": key, "tool": "bash", "arguments": {"command": ":"}}
        assert server.request("POST", "/rollouts", json=body).ok
        lost = processes(server) - before
        assert lost
        wait_for(lambda: not alive(lost), 30)
        step(thinking.answer(answer="C"))
        assert thinking.get_reward() == 1

        answering, silent = started(environments, "c90-q01", "c90-q01")
    assert "failed" in step(answering.answer(answer="C"))[0]
    assert [answering.get_reward(), silent.get_reward()] == [None, None]
    silent.reset(task="c90-q01")
    assert silent.get_reward() is None


def test_another_packages_suite_may_give_each_task_its_own_tools(install):  # noqa: F811
    def brief(self, task, sandbox):
        final = tool("give", "Submit.", Submission, final=True, content=("string", f"The {task.id}."))
        hint = tool(
            "hint", "Get help.", lambda level=0: f"hint {level}", optional=["level"], level=("integer", "How much.")
        )
        return Brief("2 + 2?", [final] if task.id == "sum" else [hint, final])

    install(brief=brief, tasks=lambda self: [Task("sums", "sum"), Task("sums", "total")])
    with Bench(data="starter") as bench:
        environments = ToolEnvironments(bench, "sums")
        environment = environments()
        with pytest.raises(Outage, match="needs the tool hint"):
            environment.reset(task="total")
        (row,) = environments.rows(["total"])
        assert "give, in this task: Submit. content: The total." in row["prompt"][0]["content"]
        environment.reset(**row)
        assert str(inspect.signature(environment.hint)) == "(*, level: int = None)"
        assert step(environment.hint(level="2"), environment.give(content="4"))[0] == "hint 2"
        assert environment.get_reward() == 1


@pytest.mark.shared
def test_the_tests_are_strict_unless_the_official_ones_are_named():
    with Bench(data=DATA, graders=1) as bench:
        for tests, reward in ((None, 0), ("official", 1)):
            (environment,) = started(ToolEnvironments(bench, "ds1000", tests=tests), "numpy-300")
            step(environment.submit(code="result = np.array([])"))
            assert environment.get_reward() == reward
