import json
import shutil
from collections import Counter

import pytest
from runs.kit import calls, run_info, verdicts, write_agent, write_quiz

from pytest_dsbench.bench import Bench
from pytest_dsbench.engine.selection import sample
from support import Project, Run, properties


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shards"))
    write_quiz(project)
    write_agent(project)
    return [
        project.pytest(
            "--agent=solver", f"--dsbench-shard={n}/3", f"-n{n // 3}", data="quiz", env={"PYTHONHASHSEED": str(n)}
        ).folder
        for n in (1, 2, 3)
    ]


@pytest.mark.slow
def test_three_merged_shards_equal_the_single_run(shards, whole_run, unbroken, dsbench, tmp_path):
    assert "partial: 8 of 24" in (shards[0] / "summary.md").read_text()
    merged = Run(0, "", tmp_path / "merged")
    assert dsbench("merge", *reversed(shards), "--out", merged.folder, "--baseline", whole_run.folder).code == 0
    assert list(verdicts(merged.folder).items()) == list(unbroken.items())
    ours, single = properties(merged.junit), properties(whole_run.junit)
    times = {"agent_seconds": 0, "model_seconds": 0}
    assert {key: ours[key] for key in single} | times == single | times
    assert len(list(merged.folder.glob("tasks/analysis/*/episode.json"))) == 24
    assert dsbench("merge", *shards, "--out", tmp_path / "gated", "--fail-under=analysis:0.7").code == 1


@pytest.mark.slow
def test_a_missing_shard_is_reported_and_can_be_run_by_resuming(shards, unbroken, dsbench, quiz):
    run = dsbench("merge", shards[0], shards[2], "--out", quiz.path / "merged")
    assert run.code == 1
    assert "missing shards: 2/3" in run.output
    assert "incomplete: 8 of 24" in (quiz.path / "merged/summary.md").read_text()
    quiz.pytest("--agent=solver", "--dsbench-resume=merged", data="quiz", out=False)
    assert verdicts(quiz.path / "merged") == unbroken
    assert len(calls(quiz)) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info["settings"].update(shard="1/3"), "both are shard 1/3"),
        (lambda info: info["suites"]["analysis"]["items"].append("c01-q01"), "both have c01-q01"),
        (lambda info: info["settings"].update(shard="2/4"), "the number of shards is 3"),
        (lambda info: info["fingerprint"].update({"agent.identity": "other"}), "agent.identity is solver.py@"),
        (lambda info: info["suites"]["analysis"]["planned"].pop(), "cut from different selections"),
        (lambda info: info["settings"].update(shard=""), "is not a shard"),
    ],
)
def test_merge_refuses_what_does_not_belong_together(shards, dsbench, tmp_path, change, message):
    odd = shutil.copytree(shards[1], tmp_path / "odd")
    change(info := run_info(odd))
    (odd / "run.json").write_text(json.dumps(info))
    run = dsbench("merge", shards[0], odd, "--out", tmp_path / "merged")
    assert run.code == 2
    assert message in run.output
    assert not (tmp_path / "merged").exists()


def test_a_sample_has_each_suite_and_library_in_proportion(monkeypatch):
    monkeypatch.delenv("DSBENCH_DATA", raising=False)
    with Bench() as bench:
        everything, ds1000 = bench.tasks(), bench.tasks("ds1000")
    libraries = Counter(task.tags["library"] for task in sample(ds1000, 100, 0))
    assert libraries.total() == 100
    for library, count in Counter(task.tags["library"] for task in ds1000).items():
        assert abs(libraries[library] - count / 10) < 1
    assert Counter(task.suite for task in sample(everything, 5, 0)) == {"ds1000": 2, "analysis": 2, "modeling": 1}
    assert sample(everything, 50, 0) == sample(everything[::-1], 50, 0) != sample(everything, 50, 1)
    assert [len(sample(everything, size, 0)) for size in (1, 2, 777, 5000)] == [1, 2, 777, 1540]


def test_a_sample_is_drawn_from_the_selection_whatever_the_hash_seed(project):
    def collected(seed):
        options = ("--agent=reference", "--co", "-q", "-k", "not pandas", "--dsbench-sample=30", "--dsbench-epochs=2")
        run = project.pytest(*options, "--dsbench-shard=2/3", data=None, env={"PYTHONHASHSEED": seed})
        return [line for line in run.output.splitlines() if "::" in line]

    ids = collected("1")
    assert ids == collected("2")
    assert (len(ids), sum("@2]" in line for line in ids), sum("pandas" in line for line in ids)) == (20, 10, 0)
