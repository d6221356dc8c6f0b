"""Recorded answers in the shapes that people save them in, and what ordinary commands and signals do to a run."""

import json
import sys

import pytest
from runs.kit import QUESTIONS, make_run, write_agent, write_quiz

from pytest_dsbench import Bench, Outage, read_runs
from pytest_dsbench.store.data import STARTER

TWO_LINES = 'It is "C", I think.\nFinal answer: C'
QUOTED = '"It is ""C"", I think.\nFinal answer: C"'


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter") as opened:
        yield opened


def replay(bench, path, task):
    return bench.run(task, f"replay:{path}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", json.dumps({"task": "c90-q01", "answer": [TWO_LINES]})),
        ("a.jsonl", json.dumps({"task": "c90-q01", "code": TWO_LINES})),
        ("a.jsonl", json.dumps({"Task_ID": " C90-Q01", "completion": TWO_LINES})),
        ("a.csv", f"task,answer\nc90-q01,{QUOTED}\n"),
        ("a.CSV", f'\ufeffMy answers\r\n\r\n"Answer";"Task";Note\r\n;;\r\n{QUOTED};c90-q01;x\r\n'),
        ("a.tsv", f"\ttask\tanswer\n0\tc90-q01\t{QUOTED}\n"),
    ],
)
def test_an_ordinary_file_is_read_as_meant(bench, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert replay(bench, tmp_path / name, "c90-q01").status == "passed"


def test_one_submission_is_named_after_its_task(bench, tmp_path):
    (tmp_path / "ferry-delays.csv").write_bytes(next(STARTER.glob("**/ferry-delays/answers.csv")).read_bytes())
    assert replay(bench, tmp_path / "ferry-delays.csv", "ferry-delays").reward == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '\n{"task": "c90-q01", "answer": ["B", "D"]}', 'a.jsonl:2: "answer" is a list of 2; write one'),
        ("a.jsonl", '{"name": "c90-q01", "said": "C"}', 'a.jsonl:1: a line needs "task" and "answer", as in'),
        ("a.csv", "task,answer\nc90-q01,C\nc90-q2,7", "a.csv:3: there is no task c90-q2. Did you mean c90-q02?"),
        ("a.csv", "task,answer\npnadas-000,x", "a.csv:2: there is no task pnadas-000. Did you mean pandas-000?"),
        (
            "a.csv",
            "task,answer\nc90-q01,61,868",
            "a.csv:2: it has more cells than the header; put the answer in quotes",
        ),
        ("a.csv", 'task,answer\nc90-q01,"C\nc90-q02,7', "a.csv:2: unexpected end of data"),
        ("submission.csv", "crossing,delay\n1,2", "name the file after that task"),
    ],
)
def test_a_mistake_is_named_with_its_line(bench, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(Outage) as refused:
        replay(bench, tmp_path / name, "c90-q01")
    assert message in str(refused.value)


def test_one_answer_is_not_replayed_as_several_epochs(tmp_path):
    (tmp_path / "a.csv").write_text("task,answer\nc90-q01,C\n")
    agent = f"replay:{tmp_path / 'a.csv'}"
    with Bench(data="starter", epochs=3) as bench, pytest.raises(Outage, match="answers for 1 of the 3 epochs"):
        bench.run_many(["c90-q01"], agent)
    with Bench(data="starter", out=tmp_path / "run") as bench:  # There a task's second try is its second epoch.
        statuses = [bench.run(task, agent).status for task in ("c90-q01", "c90-q01", "c90-q02", "c90-q02")]
    assert statuses == ["passed", "data_error", "no_answer", "data_error"]
    with Bench(data="starter", epochs=3) as bench:
        results = bench.run_many(["c90-q01"], f"replay:{tmp_path / 'run'}")
        assert {result.epoch: result.reward for result in results} == {1: 1, 2: None, 3: None}


def test_each_of_a_problems_samples_is_an_epoch(tmp_path):
    samples = {0: ["", "result = df.groupby('branch')['days'].sum()"], 1: [""]}
    lines = [{"code": code, "metadata": {"problem_id": number}} for number, code in samples.items()]
    (tmp_path / "a.json").write_text(json.dumps(lines))
    with Bench(data="starter", epochs=2) as bench:
        results = bench.run_many(["pandas-000", "pandas-001"], f"replay:{tmp_path / 'a.json'}")
        rewards = {result.name: result.reward for result in results}
    assert rewards == {"pandas-000": 0, "pandas-000@2": 1, "pandas-001": 0, "pandas-001@2": None}


@pytest.mark.parametrize("task", ["pandas-000", "c90-q01", "ferry-delays"])
def test_a_thought_that_is_cut_off_is_truncated_in_every_suite(bench, task):
    assert bench.score(task, "[THINK]It may be C, or\n```\nresult = df\n```").status == "truncated"


@pytest.mark.parametrize("agent", ["replay:my answers.jsonl", "my dir/a.py"])
def test_an_agents_path_may_have_a_space(project, agent):
    project.write_lines("my answers.jsonl", [{"task": "c90-q01", "answer": "C"}])
    project.write("my dir/a.py", "def agent(episode): return 'C'")
    assert project.pytest(f"--agent={agent}", "-k", "c90-q01").statuses == {"c90-q01": "passed"}


@pytest.mark.slow
def test_sigterm_to_one_worker_lets_the_run_go_on(project):
    once = (
        "os.path.exists('sent') or (open('sent', 'w').close(), os.kill(os.getpid(), 15), __import__('time').sleep(9))"
    )
    write_agent(project, once)
    run = project.pytest("--agent=solver", "-n1", data=write_quiz(project))
    assert "crashed" in run.output or "node down" in run.output
    assert (run.code, len(run.results)) == (pytest.ExitCode.TESTS_FAILED, QUESTIONS)
    assert "stopped" not in run.statuses.values()


def test_an_unknown_field_inside_usage_is_ignored(tmp_path):
    make_run(tmp_path / "run", {"a": [1.0]})
    file = tmp_path / "run/results.jsonl"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"usage": {"input_tokens": 7, "audio_tokens": 1}}) + "\n")
    assert read_runs(tmp_path / "run")["input_tokens"].tolist() == [7]


def test_windows_and_an_old_glibc_get_one_sentence(tmp_path, monkeypatch):
    monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.17"))
    with (
        Bench(data="starter") as bench,
        pytest.raises(Outage, match=r"glibc 2\.28 or newer, and this machine has 2\.17"),
    ):
        bench.score("pandas-000", "result = 1")
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(Outage, match="Windows itself: use WSL"):
        Bench(data="starter")
