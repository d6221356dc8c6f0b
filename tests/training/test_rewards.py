"""The reward function, in this process and through the routes of ``dsbench serve`` that keep no state."""

import json
import os
import re
import socket
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest
from serving import client_environment, serve
from training.kit import BROKEN, RIGHT, write_data

from pytest_dsbench import Bench, Outage, RewardFunction
from pytest_dsbench.engine import rewards
from support import DATA, ROOT, Project, wait_for

TOKEN = "a-token-for-this-test"
KEY = {"X-API-Key": TOKEN}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(rewards, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def bench(data):
    with Bench(data=data, graders=1) as bench:
        yield bench


@pytest.fixture(scope="module")
def server(data):
    options = ("--graders=1", "--held-out=0.25", "--split-seed=3")
    with serve("ds1000", "analysis", *options, data=data, env={"DSBENCH_TOKEN": TOKEN}) as served:
        yield served


@pytest.fixture(params=["bench", "server"])
def grader(request):
    found = request.getfixturevalue(request.param)
    return getattr(found, "url", found)


def chat(*contents):
    return [{"role": "assistant", "content": content} for content in contents]


def batch(*answers):
    return {"answers": [{"task": task, "answer": answer} for task, answer in answers]}


@pytest.mark.slow
def test_each_completion_gets_its_own_reward(grader):
    cases = [
        ("pandas-000", f"<code>{RIGHT}</code>", 1),
        ("ds1000/pandas-000", chat(f"Like so:\n```python\n{RIGHT}\n```"), 1),
        ("pandas-000", [*chat("result = df", [{"type": "text", "text": RIGHT}]), {"role": "tool", "content": "1"}], 1),
        ("pandas-000", chat(RIGHT, "result = df"), 0),
        ("pandas-000", [{"role": "user", "content": RIGHT}], 0),
        ("pandas-000", chat(None), 0),
        ("pandas-000", "raise SystemExit", 0),
        ("c90-q01", "Half a pair, \ud83d. The answer is C", 1),
        ("c90-q01", "The answer is C" + " " * 1_000_000, 0),
        *[("c90-q01", f"The answer is {letter}", letter == "C") for letter in "ABCDCBA"],
    ]
    tasks, completions, expected = map(list, zip(*cases, strict=True))
    reward = RewardFunction(grader, tests="strict", token=TOKEN)
    assert reward(prompts=tasks, completions=completions, task=tasks, completion_ids=[], trainer_state=None) == expected
    assert reward(completions=[], task=[]) == []


def test_prompts_are_those_of_a_direct_model(grader, bench):
    (row,) = RewardFunction(grader, token=TOKEN).prompts(bench.tasks("ds1000")[:1])
    with bench.episode("pandas-000") as episode:
        messages = [
            {"role": "system", "content": episode.brief.instructions["direct"]},
            {"role": "user", "content": episode.prompt},
        ]
    assert row == {"task": "ds1000/pandas-000", "prompt": messages}


def test_an_outage_raises_or_skips_its_task(grader):
    arguments = {
        "completions": [RIGHT, RIGHT, "", "The answer is A"],
        "task": ["pandas-000", BROKEN, BROKEN, "c90-q01"],
    }
    with pytest.raises(Outage, match=f"1 of 4 completions could not be graded, first {BROKEN}: data_error"):
        RewardFunction(grader, token=TOKEN)(**arguments)
    metrics = {}
    skipping = RewardFunction(grader, token=TOKEN, on_outage="skip")
    assert skipping(**arguments, log_metric=metrics.__setitem__) == [1, None, None, 0]
    assert metrics == {"dsbench/outages": 0.25}


def test_a_server_that_is_down_is_an_outage_until_it_is_back(server, monkeypatch):
    arguments = {"completions": ["The answer is C"], "task": ["c90-q01"]}
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        reward = RewardFunction(f"http://127.0.0.1:{silent.getsockname()[1]}", token=TOKEN, on_outage="skip")
        assert reward(**arguments) == [None]
        monkeypatch.setattr(rewards.time, "sleep", lambda seconds: setattr(reward._grader._client, "url", server.url))
        assert reward(**arguments) == [1]


def test_a_mistake_is_raised_even_where_outages_are_skipped(grader):
    reward = RewardFunction(grader, token=TOKEN, on_outage="skip")
    with pytest.raises(Outage, match=r"no task pandas-0000\. Did you mean pandas-000"):
        reward(completions=[RIGHT], task=["pandas-0000"])
    with pytest.raises(Outage, match="in the column task"):
        reward(prompts=["?"], completions=[RIGHT])
    with pytest.raises(TypeError, match="list of chat messages"):
        reward(completions=[[101, 102]], task=["pandas-000"])


@pytest.mark.shared
def test_training_has_the_strict_tests_unless_the_official_ones_are_named():
    task, cheat = "numpy-300", "result = np.array([])"
    with Bench(data=DATA, graders=1) as bench, Bench(data=DATA, graders=1, tests="official") as official:
        graders = RewardFunction(bench), RewardFunction(bench, tests="official"), RewardFunction(official)
        assert [reward(completions=[cheat], task=[task]) for reward in graders] == [[0], [1], [1]]
        assert bench.score(task, cheat).reward == bench.run(task, lambda episode: cheat).reward == 1


def test_what_cannot_be_used_is_refused(server, bench):
    with Bench(data="starter", tests="strict") as strict:
        for grader in (strict, server.url):
            with pytest.raises(Outage, match="tests=strict"):
                RewardFunction(grader, tests="official", token=TOKEN, on_outage="skip")(None, ["C"], task=["c90-q01"])
    with pytest.raises(Outage, match="401"):
        RewardFunction(server.url, token="wrong", on_outage="skip")(completions=["C"], task=["c90-q01"])
    with pytest.raises(Outage, match="neither a Bench nor a URL"):
        RewardFunction("localhost:8080")
    with pytest.raises(Outage, match="One completion cannot answer"):
        RewardFunction(bench).prompts(bench.tasks("modeling"))


def test_no_reply_explains_a_wrong_answer(server, bench):
    wrong = f"{RIGHT} + 1"
    assert len(bench.score("pandas-000", wrong).message) > 20
    reply = server.request("POST", "/rewards", headers=KEY, json=batch(("pandas-000", wrong), (BROKEN, RIGHT)))
    grades = [{"reward": 0, "status": "wrong_answer"}, {"reward": None, "status": "data_error"}]
    assert reply.json() == {"tests": "strict", "rewards": grades}
    assert "tips.csv is missing" in server.log
    with server.client(TOKEN) as client, client.environments.get("DS1000").session(split="test", index=0) as session:
        end = session.call_tool("submit", {"code": wrong})
    assert ([block.text for block in end.blocks], end.metadata) == (
        ["Submitted. The episode is over."],
        {"status": "wrong_answer"},
    )


@pytest.mark.parametrize(
    ("method", "sent", "status", "complaint"),
    [
        ("GET", {}, 405, "takes POST"),
        ("POST", {"json": batch(), "headers": {}}, 401, "token"),
        ("POST", {"data": "{}", "headers": {**KEY, "Content-Type": "text/plain"}}, 415, "application/json"),
        ("POST", {"data": "[" * 100_000}, 422, "malformed"),
        ("POST", {"data": b"\xff"}, 422, "malformed"),
        ("POST", {"json": batch(("pandas-000", None))}, 422, "answers[0].answer"),
        ("POST", {"json": {**batch(), "test": "strict"}}, 422, "unknown field `test`"),
        ("POST", {"json": batch(("ferry-delays", ""))}, 404, "no task ferry-delays"),
        ("POST", {"json": batch(*[("pandas-000", "")] * 4097)}, 413, "4,096"),
    ],
)
def test_bad_batches_are_refused(server, method, sent, status, complaint):
    reply = server.request(method, "/rewards", **{"headers": KEY, **sent})
    assert (reply.status_code, complaint in reply.json()["detail"]) == (status, True), reply.text


def test_a_batch_is_dropped_when_its_client_leaves(server):
    """Each of its answers would leave a line in the log."""
    before = server.log.count(BROKEN)
    answers = batch((BROKEN, RIGHT), *[("pandas-000", "result = df")] * 2000, *[(BROKEN, RIGHT)] * 5)
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/rewards", json.dumps(answers), {**KEY, "Content-Type": "application/json"})
    wait_for(lambda: server.log.count(BROKEN) > before)
    connection.close()
    assert (
        server.request("POST", "/rewards", headers=KEY, json=batch(("pandas-000", RIGHT))).json()["rewards"][0][
            "reward"
        ]
        == 1
    )
    assert server.log.count(BROKEN) == before + 1


def test_the_server_offers_the_split_that_bench_makes(server, bench):
    parts = bench.split("ds1000", 0.25, seed=3)
    assert f"ds1000: {parts.label}" in server.log
    with server.client(TOKEN) as client:
        environment = client.environments.get("DS1000")
        for name in ("train", "held_out"):
            specs = [(task.task_spec["id"], task.task_spec["note"]) for task in environment.list_tasks(name)]
            assert specs == [(task.id, parts.label) for task in getattr(parts, name)]


def test_the_manuals_request_gets_the_manuals_reply(server):
    sent, expected = re.findall(r"```json\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)
    assert server.request("POST", "/rewards", headers=KEY, data=sent).json() == json.loads(expected)


@pytest.fixture(scope="module")
def found(data, server, tmp_path_factory):
    """What came of training with real TRL. One process does it all, since TRL is slow to import."""
    if not (python := os.environ.get("DSBENCH_TEST_TRL_PYTHON")):
        pytest.skip("needs DSBENCH_TEST_TRL_PYTHON, a Python that has TRL, openreward and this package")
    folder = tmp_path_factory.mktemp("trl")
    env = {**Project(folder).env, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT / "tests")}
    env |= {**client_environment(server.url), "DSBENCH_TOKEN": TOKEN}
    subprocess.run(
        [python, "-P", Path(__file__).with_name("grpo.py"), data, server.url], cwd=folder, env=env, check=True
    )
    return json.loads((folder / "found.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tools", "spec"])
def test_a_real_grpo_trainer_takes_steps_with_tool_calls(found, way):
    rollouts = found[way]["rollouts"]
    has_submitted = ["Submitted. The episode is over." in rollout["outputs"] for rollout in rollouts]
    assert [rollout["reward"] for rollout in rollouts] == has_submitted
    assert (len(rollouts), set(has_submitted), found[way]["weights moved"]) == (16, {True, False}, True)
    assert any("42\n" in rollout["outputs"] for rollout in rollouts)
    assert any(not rollout["outputs"] for rollout in rollouts)


@pytest.mark.slow
def test_only_an_outage_leaves_a_real_trainers_rollout_without_a_reward(found):
    assert [rollout["reward"] for rollout in found["tools in an outage"]["rollouts"]] == [None] * 8
    assert not found["tools in an outage"]["weights moved"]
    assert found["spec's endings"] == {"silent": 0, "clumsy": 0, "late": 0, "ended": None, "unheard": None}


@pytest.mark.slow
def test_an_outage_is_raised_where_a_real_trainer_would_add_it_up_as_0(found):
    assert [message[:23] for message in found["outages beside another reward"]] == ["A rollout has no reward"] * 2


@pytest.mark.slow
def test_transformers_reads_a_tools_schema_from_its_method(found, bench):
    with bench.episode("pandas-000") as episode:
        submit = episode.tools[-1]
    parameters = {key: submit.parameters[key] for key in ("type", "properties", "required")}
    assert found["schema"] == {"name": "submit", "description": submit.description, "parameters": parameters}


@pytest.mark.slow
def test_a_real_grpo_trainer_learns_and_is_not_moved_by_an_outage(found):
    assert found["chance before"] < 0.5 < 0.75 < found["chance after"], found
    assert 0 < found["mean rewards"][0] < found["mean rewards"][-1], found
    assert "could not be graded" in found["raised"]
    assert [(step["outages"] > 0, step["mean reward"]) for step in found["skipped steps"]] == [(True, None)] * 2
    assert not found["weights moved"]
