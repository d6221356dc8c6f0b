import csv
import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from junitparser import Error, Failure, JUnitXml, Properties
from runs.kit import make_run, run_info, write_agent

from pytest_dsbench.core.records import Attempt, Submission
from pytest_dsbench.store.journal import Journal

REPORTS = ("junit.xml", "summary.md", "report.html")


def test_another_junit_reader_sees_what_the_journal_holds(quiz):
    write_agent(quiz, before="assert number != 101, '<&\\x00\\ud83d]]>'")
    run = quiz.pytest("--agent=solver", "--dsbench-epochs=2", "--junitxml=own.xml", data="quiz")
    rewards = {f"test_task[{name}]": result["reward"] for name, result in run.results.items()}
    counts = Counter(rewards.values())
    assert counts == {1: 30, 0: 16, None: 2}
    for path in (run.folder / "junit.xml", quiz.path / "own.xml"):
        (suite,) = JUnitXml.fromfile(str(path))
        assert (suite.tests, suite.failures, suite.errors) == (48, counts[0], counts[None])
        seen = {}
        for case in suite:
            reward = {entry.name: entry.value for entry in case.child(Properties)}.get("reward")
            seen[case.name] = reward and float(reward)
            assert [type(found) for found in case.result] == {1: [], 0: [Failure], None: [Error]}[seen[case.name]]
        assert seen == rewards
        facts = {entry.name: entry.value for entry in suite.properties()}
        assert (
            float(facts["analysis.ci_low"])
            < float(facts["analysis.score"])
            == 30 / 46
            < float(facts["analysis.ci_high"])
        )


def test_report_rebuilds_the_same_files(whole_run, dsbench, tmp_path):
    folder = shutil.copytree(whole_run.folder, tmp_path / "moved", ignore=shutil.ignore_patterns(*REPORTS))
    assert dsbench("report", folder).code == 0
    for name in REPORTS:
        assert (folder / name).read_bytes() == (whole_run.folder / name).read_bytes()


def test_a_killed_run_says_so_in_every_report_and_export(whole_run, dsbench, tmp_path):
    import pyarrow.parquet

    folder = shutil.copytree(whole_run.folder, tmp_path / "killed", ignore=shutil.ignore_patterns(*REPORTS))
    lines = (folder / "results.jsonl").read_text().splitlines(keepends=True)
    (folder / "results.jsonl").write_text("".join(lines[:5]) + lines[5][:40])
    run = dsbench("report", folder, "--csv", tmp_path / "r.csv", "--parquet", tmp_path / "r.parquet")
    for text in (run.output, *((folder / name).read_text() for name in REPORTS)):
        assert "incomplete: 19 of 24 tasks have no grade" in text
    with (tmp_path / "r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert Counter(row["outcome"] for row in rows) == {"pass": 3, "failure": 2, "unfinished": 19}
    table = pyarrow.parquet.read_table(tmp_path / "r.parquet").to_pydict()
    assert table["reward"] == [float(row["reward"]) if row["reward"] else None for row in rows]
    assert table["task"] == [row["task"] for row in rows]


def test_model_text_stays_text_and_reports_stay_small(tmp_path, dsbench):
    run = make_run(tmp_path / "run", {f"t{n}": [0.0] for n in range(1540)}, agent="a|<b>")
    message = ("=cmd() `</details><img src=x> [a](http://b) @all | " * 8)[:400]
    journal = Journal(replace(run, results=[replace(r, message=message) for r in run.results]), print)
    transcript = [{"kind": "prompt", "text": "p" * 3_000_000}, *[{"kind": "reply", "text": "</script>" * 999}] * 500]
    journal.add_attempt(("ds1000", "t0"), Attempt(Submission(b"1,2\n" * 2_000_000), None, transcript))
    journal.close()

    dsbench("report", run.folder, "--csv", tmp_path / "r.csv")
    summary = (run.folder / "summary.md").read_text()
    assert "<img" not in summary
    assert "<b>" not in summary
    assert summary.count("</details>") == summary.count("<details>")
    assert ",'=cmd()" in (tmp_path / "r.csv").read_text()
    assert (run.folder / "report.html").read_text().count("</script>") == 2
    sizes = {name: (run.folder / name).stat().st_size for name in REPORTS}
    assert sizes["summary.md"] < 64_000
    assert sizes["junit.xml"] < 30_000_000
    assert sizes["report.html"] < 2_000_000


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda text: text.replace('"format": 1', '"format": 2'), "needs a newer pytest-dsbench"),
        ("run.json", lambda text: text[:50], "run.json is damaged"),
        ("run.json", lambda text: text.replace('"c01-q01"', '"../out"'), "'../out' cannot name a task"),
        ("results.jsonl", lambda text: "{\n" + text, "results.jsonl:1: this line is damaged"),
        ("results.jsonl", lambda text: "[]\n" + text, "results.jsonl:1: this is not a result"),
        ("results.jsonl", lambda text: text.replace("c01-q02", "c09-q09"), "results.jsonl:2: this is not a result"),
        ("results.jsonl", lambda text: text.replace('"reward": 1.0', '"reward": NaN'), "does not go with the status"),
    ],
)
def test_a_damaged_folder_gets_a_message_that_names_the_place(whole_run, dsbench, tmp_path, name, change, message):
    folder = shutil.copytree(whole_run.folder, tmp_path / "run")
    (folder / name).write_text(change((folder / name).read_text()))
    run = dsbench("report", folder)
    assert run.code == 2
    assert message in run.output


def test_a_folder_reads_the_same_from_a_windows_checkout_or_with_later_fields(whole_run, dsbench, tmp_path):
    folder = shutil.copytree(whole_run.folder, tmp_path / "run")
    (folder / "run.json").write_text(json.dumps(run_info(folder) | {"later": 1}, indent=1), "utf-8-sig", newline="\r\n")
    lines = (folder / "results.jsonl").read_text().replace('{"suite"', '{"later": 1, "suite"')
    (folder / "results.jsonl").write_text(lines, "utf-8-sig", newline="\r\n")
    assert dsbench("report", folder).code == 0
    assert (folder / "junit.xml").read_bytes() == (whole_run.folder / "junit.xml").read_bytes()
