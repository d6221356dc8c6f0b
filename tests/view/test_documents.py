"""What ``dsbench view`` serves and exports, without a browser."""

import json
import math
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from base64 import b64encode
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from view.kit import passing, result, viewing, write_answers, write_run

from pytest_dsbench.cli import main
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Attempt, Evidence, Submission
from pytest_dsbench.reports.comparison import check_comparable, compare
from pytest_dsbench.reports.viewer.catalog import Catalog
from pytest_dsbench.reports.viewer.documents import Documents
from pytest_dsbench.reports.viewer.site import MOST_RUNS_ALL_COMPARED
from pytest_dsbench.store.folder import read_run
from pytest_dsbench.store.journal import Journal
from support import ROOT

SECRET = "kept-outside-the-folder"


def documents_of(root):
    catalog = Catalog(root)
    catalog.scan()
    return Documents(catalog, 100_000)


def board_of(root):
    return {row["run"]: row for row in documents_of(root).get(["board", "ds1000"])[0]["rows"]}


def get(address, path, **headers):
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_nothing_outside_the_folder_is_served_or_exported(project):
    root = project.path / "runs"
    outside = write_run(project.path / "outside", [result(0, message=SECRET)], agent=SECRET)
    write_answers(outside, {"t000": SECRET}, {"t000": SECRET})
    theirs = outside.folder / "tasks/ds1000/t000"
    write_answers(write_run(root / "ours", passing(3, 3)), {"t002": "our own answer"})
    ours = root / "ours/tasks/ds1000"
    (ours / "t000").symlink_to(theirs)
    (ours / "t001").mkdir()
    for name in ("episode.json", "submission.txt"):
        (ours / "t001" / name).symlink_to(theirs / name)
    os.mkfifo(ours / "t001/grading.log")
    (root / "linked").symlink_to(outside.folder)
    write_run(root / "half", [result(0)])
    (root / "half/results.jsonl").unlink()
    (root / "half/results.jsonl").symlink_to(outside.folder / "results.jsonl")

    with viewing(project, root) as address:
        states = {run["id"]: run["state"] for run in json.loads(get(address, "/data/index")[1])["runs"]}
        assert states == {"half": "damaged", "linked": "damaged", "ours": "finished"}
        assert "our own answer" in get(address, "/data/item/ours/ds1000/t002")[1]
        for path, status in (
            *((f"/data/item/ours/ds1000/{task}", 200) for task in ("t000", "t001")),
            ("/data/texts/ours", 200),
            ("/data/run/linked", 404),
            ("/data/run/half", 404),
            ("/data/run/..%2Foutside", 404),
            ("/data/item/ours/ds1000/..%2F..%2F..%2F..%2Foutside%2Ftasks%2Fds1000%2Ft000", 404),
            ("/../outside/run.json", 404),
            (f"/{outside.folder}/run.json", 404),
        ):
            found, text = get(address, path)
            assert (found, SECRET in text) == (status, False), path
        assert get(address, "/data/index", Host="localhost:9000")[0] == 200, "as through an ssh tunnel"
        assert get(address, "/data/index", Host="localhost.example.org")[0] == 403

    assert main(["view", str(root), "--export", str(project.path / "site")]) == 0
    written = "".join(path.read_text() for path in (project.path / "site").rglob("*.*") if path.is_file())
    assert ("our own answer" in written, SECRET in written, str(project.path) in written) == (True, False, False)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("run.json", '"agent": "bad"', '"agent": 7', "bad/run.json is damaged: Expected `str`, got `int` - at `agent`"),
        ("run.json", '"available": 4', '"available": null', "got `null` - at `suites[...].available`"),
        ("run.json", '"format": 1', '"format": "x"', "bad/run.json is damaged"),
        ("run.json", '"format": 1', '"form": 1', "it has no field 'format'"),
        ("results.jsonl", '"agent_seconds": 0.0', '"agent_seconds": "long"', "results.jsonl:1: this is not a result"),
        ("results.jsonl", '"tags": {"library": "Numpy"}', '"tags": []', "results.jsonl:2: this is not a result"),
        ("results.jsonl", '"passed"', '"excellent"', "value 'excellent' - at `status`"),
    ],
)
def test_a_damaged_run_is_listed_with_its_cause_until_it_is_fixed(tmp_path, name, old, new, cause):
    for folder in ("bad", "good"):
        write_run(tmp_path / folder, passing(2, 4))
    whole = (tmp_path / "bad" / name).read_text()
    (tmp_path / "bad" / name).write_text(whole.replace(old, new))
    documents = documents_of(tmp_path)
    bad, good = documents.get(["index"])["runs"]
    assert (bad["state"], good["state"]) == ("damaged", "finished")
    assert cause in bad["problem"]
    assert list(board_of(tmp_path)) == ["good"]
    (tmp_path / "bad" / name).write_text(whole)
    documents.catalog.scan()
    assert len(documents.get(["board", "ds1000"])[0]["rows"]) == 2


@pytest.mark.parametrize("episode", ["{", "[]", '{"transcript": 3}', '{"transcript": [null]}'])
def test_a_damaged_transcript_says_so_and_keeps_the_answer(tmp_path, episode):
    write_answers(write_run(tmp_path / "run", passing(1, 1)), {"t000": "result = 1"})
    (tmp_path / "run/tasks/ds1000/t000/episode.json").write_text(episode)
    error, answer = documents_of(tmp_path).get(["item", "run", "ds1000", "t000"])["blocks"]
    assert ("episode.json is damaged" in error["text"], answer["text"]) == (True, "result = 1")


def test_only_complete_runs_on_the_same_tasks_and_grader_are_ranked(tmp_path):
    for name, passed in (("strong", 30), ("twin", 30), ("weak", 24), ("weaker", 19)):
        write_run(tmp_path / name, passing(passed))
    write_run(tmp_path / "outage", [*passing(30, 30), *(result(n, "api_error") for n in range(30, 40))])
    write_run(tmp_path / "started", [], unfinished=["t000"], available=40)
    write_run(tmp_path / "regraded", passing(39), grader="v2", day=9)
    rows = board_of(tmp_path)
    ranks = {"strong": 1, "twin": 1, "weak": 3, "weaker": 4, "outage": None, "regraded": None, "started": None}
    assert [(name, row["rank"]) for name, row in rows.items()] == list(ranks.items())
    # Six flips one way have a two-sided chance of 2/64, and five of 2/32, at which a one-sided test would tell.
    tests = [(rows[name]["next"]["verdict"], rows[name]["next"]["p"]) for name in ("strong", "twin", "weak")]
    assert tests == [("not distinguishable", 1), ("better", 2 / 64), ("not distinguishable", 2 / 32)]
    assert rows["outage"]["marks"] == ["incomplete: 10 of 40 tasks have no grade"]
    assert (rows["outage"]["leader"]["tasks"], rows["outage"]["leader"]["difference"]) == (30, 0)
    assert (rows["started"]["score"], rows["started"]["leader"]) == (None, None)


@pytest.mark.parametrize(
    ("facts", "variant"),
    [({"strict": "v1 seed=0"}, "strict tests"), ({"edition": "verified v1"}, "verified edition v1")],
)
def test_other_tests_or_editions_are_never_ranked_or_tested_with_official_runs(tmp_path, facts, variant):
    official, other = write_run(tmp_path / "a", passing(5)), write_run(tmp_path / "b", passing(30), **facts)
    documents = documents_of(tmp_path)
    boards = documents.get(["board", "ds1000"])
    assert [(b["variant"], [row["run"] for row in b["rows"]], bool(b["published"])) for b in boards] == [
        ("", ["a"], True),
        (variant, ["b"], False),
    ]
    assert [part["runs"] for part in documents.get(["tasks", "ds1000"])] == [1, 1]
    assert (documents.get(["run", "b"])["suites"][0]["published"], documents.get(["index"])["pair"]) == ([], None)
    comparison = documents.get(["compare", "a", "b"])
    assert (comparison["suites"], variant in comparison["skipped"]["ds1000"]) == ([], True)
    with pytest.raises(SettingsError, match=f"but {variant} there"):
        check_comparable(official.info, other.info, "here", "there")


def test_an_export_without_gold_has_none_anywhere(tmp_path):
    gold, picture = "the-gold", b64encode(b"the-gold picture").decode()
    details = {"strict_expected": gold, "expected": 987654, "repair": "weak", "repair_reason": gold, "part.a": 0.5}
    results = [
        result(0, "wrong_answer", message=gold, details=details | {"known_fault": gold}),
        result(1, message=gold),
    ]
    for name, answer in (("model", "its own answer"), ("reference", gold)):
        run = write_run(tmp_path / "runs" / name, results[: 1 + (name == "model")])
        info = replace(run.info, fingerprint={**run.info.fingerprint, "agent.identity": name})
        journal = Journal(replace(run, info=info), print)
        journal.add_attempt(("ds1000", "t000"), Attempt(Submission(answer), None, [{"kind": "reply", "text": answer}]))
        evidence = Evidence(gold, f"assert '{gold}'", (1, 1), gold, picture)
        journal.add_result(results[0], f"--- gold answer\n{gold}\n--- judge\n{gold}", "", evidence)
        journal.close()
    for options, has_gold in (([], True), (["--no-gold"], False)):
        assert main(["view", str(tmp_path / "runs"), "--export", str(tmp_path / "site"), *options]) == 0
        written = "".join(path.read_text() for path in (tmp_path / "site").rglob("*.js"))
        assert [text in written for text in (gold, picture, "987654", "its own answer")] == [has_gold] * 3 + [True]


def test_a_transcript_has_each_call_once_and_no_terminal_codes(tmp_path):
    def asks(*arguments):
        return {"kind": "model", "tool_calls": [{"name": "bash", "arguments": text} for text in arguments]}

    def made(**arguments):
        return {"kind": "tool_call", "name": "bash", "arguments": arguments}

    printed = {"kind": "tool_result", "name": "bash", "text": "\x1b[1;31mred\x1b[0m\r\n1%\r99%\x1b[K\n\x07"}
    events = [asks('{"command": "a\nb"}', "{broken"), {"kind": "note", "text": "retry"}, made(command="a\nb"), printed]
    events += [asks('{"command": "never made"}'), made()]
    journal = Journal(write_run(tmp_path / "run", passing(1, 1)), print)
    journal.add_attempt(("ds1000", "t000"), Attempt(None, None, events))
    journal.close()
    blocks = documents_of(tmp_path).get(["item", "run", "ds1000", "t000"])["blocks"]
    texts = [block["text"] for block in blocks if block["kind"] != "turn"]
    assert texts == ["retry", "a\nb", "red\n99%\n\\x07", "never made", "{broken"]


@pytest.mark.parametrize("text", ["{", "[]", '{"tests": 3}'])
def test_damaged_evidence_says_so_and_keeps_the_answer(tmp_path, text):
    write_answers(write_run(tmp_path / "run", passing(0, 1)), {"t000": "result = 1"})
    (tmp_path / "run/tasks/ds1000/t000/evidence.json").write_text(text)
    _, answer, error = documents_of(tmp_path).get(["item", "run", "ds1000", "t000"])["blocks"]
    assert ("evidence.json is damaged" in error["text"], answer["text"]) == (True, "result = 1")


def test_samples_of_the_same_tasks_are_ranked_among_themselves(tmp_path):
    for name, results in (("a", passing(5, 10)), ("b", passing(7, 10)), ("c", passing(15, 15)[5:])):
        write_run(tmp_path / name, results, available=40)
    rows = board_of(tmp_path)
    assert {name: row["rank"] for name, row in rows.items()} == {"b": 1, "a": 2, "c": None}
    assert rows["c"]["marks"] == ["partial: 10 of 40 tasks selected", "other tasks: 5 of the ranked runs' 10"]


def test_a_task_that_only_had_outages_is_not_called_unsolved(tmp_path):
    write_run(tmp_path / "a", [result(0, "api_error"), result(1, "timeout"), result(2, "timeout"), result(2, epoch=2)])
    write_run(tmp_path / "b", [result(0, "api_error"), result(1, "api_error"), result(2, "timeout")])
    (found,) = documents_of(tmp_path).get(["tasks", "ds1000"])
    assert [(row["task"], row["solved"], row["tried"]) for row in found["tasks"]] == [("t001", 0, 1), ("t002", 1, 2)]


def test_paths_that_look_alike_get_their_own_ids(tmp_path):
    names = ("a/b", "a~b", "a b", "é", "è", "x" * 200 + "/" + "y" * 200)
    for name in names:
        write_run(tmp_path / "runs" / name, passing(1, 1))
    write_run(tmp_path / "runs/.venv/hidden", passing(1, 1))
    assert sorted(run["path"] for run in documents_of(tmp_path / "runs").get(["index"])["runs"]) == sorted(names)
    assert main(["view", str(tmp_path / "runs"), "--export", str(tmp_path / "site")]) == 0


def test_a_folder_of_format_1_opens_whole(tmp_path):
    documents = documents_of(shutil.copytree(ROOT / "tests/release/23e3530/run", tmp_path / "old"))
    assert documents.get(["index"])["suites"] == ["ds1000", "analysis", "modeling"]
    assert [suite["score"] for suite in documents.get(["run", "run"])["suites"]] == [0.5, 1.0, 0.0]
    assert "I will look first." in documents.get(["texts", "run"])["ds1000/pandas-000"]


def test_an_export_of_many_runs_has_the_comparisons_that_it_links_to(tmp_path):
    for number in range(MOST_RUNS_ALL_COMPARED + 1):
        write_run(tmp_path / f"runs/r{number}", passing(number, 21))
    command = ["view", str(tmp_path / "runs"), "--export", str(tmp_path / "site")]
    assert main(command) == 0
    data = tmp_path / "site/dsbench-data"
    rows = board_of(tmp_path / "runs")
    pairs = [(t["run"], name) for name, row in rows.items() for t in (row["next"], row["leader"]) if t]
    linked = {tuple(sorted(pair)) for pair in [*pairs, documents_of(tmp_path / "runs").get(["index"])["pair"]]}
    assert {(path.parent.name, path.stem) for path in data.glob("compare/*/*")} == linked
    shutil.rmtree(tmp_path / "runs/r0")
    assert main(command) == 0
    assert not list(data.rglob("r0*")), "a run that is gone leaves the site"


def test_the_command_names_what_is_wrong(tmp_path, capsys):
    write_run(tmp_path / "runs/a", passing(1, 1))
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in (
            ([tmp_path / "none"], "does not exist"),
            ([tmp_path / "site", "--export", tmp_path / "out"], "holds no run"),
            ([tmp_path / "runs", "--export", tmp_path / "site"], "is not from an earlier export"),
            ([tmp_path / "runs", "--port", taken.getsockname()[1]], "cannot be used"),
            ([tmp_path / "runs", "--no-gold"], "applies to an export"),
            ([tmp_path / "runs", "--port", 70000], "must be from 0 to 65535"),
        ):
            assert main(["view", *map(str, arguments)]) == 2
            assert message in capsys.readouterr().err
    assert (tmp_path / "site/index.html").read_text() == "mine"


@pytest.mark.parametrize("groups", [3, 5, 30])
def test_the_leaderboards_tests_are_those_of_a_comparison(tmp_path, groups):
    rng, runs = random.Random(groups), {}
    for name in "abcdef":
        statuses = ["passed", "wrong_answer", *["api_error"] * (name > "c")]
        tries = [(number, epoch) for number in range(40) for epoch in (1, 2)[: 1 + (name in "cf")]]
        results = [result(n, rng.choice(statuses), epoch=epoch, group=f"g{n % groups}") for n, epoch in tries]
        runs[name] = write_run(tmp_path / name, results)
    tests = [(name, row[key]) for name, row in board_of(tmp_path).items() for key in ("next", "leader") if row[key]]
    assert len(tests) == 9
    for name, test in tests:
        (whole,) = compare(runs[test["run"]], runs[name], "ds1000")
        assert (test["tasks"], test["p"], test["difference"]) == (
            len(whole.pairs),
            whole.p_value,
            whole.after - whole.before,
        )


def test_what_only_pythons_json_can_write_is_read(tmp_path):
    details = {"score": math.inf, "text": "1", "whole": 1.0, "flag": True}
    write_run(tmp_path / "run", [result(0), result(1, message="half a pair: \ud83d", details=details)])
    found = read_run(tmp_path / "run").results[1]
    assert (found.name, found.message, repr(found.details)) == ("t001", "half a pair: \ud83d", repr(details))


FORKED_SCAN = """
import os, signal, sys
from pathlib import Path
from pytest_dsbench.reports.viewer import catalog

parent, read = os.getpid(), catalog.read_run

def read_or_die(folder, **options):
    if sys.argv[2] == ("parent" if os.getpid() == parent else "child"):
        os.kill(os.getpid(), signal.SIGKILL)
    return read(folder, **options)

catalog.read_run, os.sched_getaffinity = read_or_die, lambda pid: {0, 1, 2}
found = catalog.Catalog(Path(sys.argv[1]))
found.scan()
print(*(listing.results for listing in found.listings.values()))
"""


@pytest.mark.parametrize("killed", ["nobody", "child", "parent"])
def test_reading_on_several_cores_ends_whichever_process_is_killed(tmp_path, killed):
    counts = range(200, 214)
    for count in counts:
        write_run(tmp_path / f"r{count}", [result(n, message=f"{n:0100}") for n in range(count)])  # It fills a pipe.
    # The output ends only when every process has.
    ended = subprocess.run(
        [sys.executable, "-c", FORKED_SCAN, tmp_path, killed], capture_output=True, text=True, timeout=60
    )
    expected = (-signal.SIGKILL, []) if killed == "parent" else (0, list(map(str, counts)))
    assert (ended.returncode, ended.stdout.split()) == expected
