"""``dsbench compare`` and ``read_runs``."""

import json
import re

import pytest
from view.kit import passing, result, write_run

from pytest_dsbench import Outage, read_runs
from pytest_dsbench.cli import main
from pytest_dsbench.core.records import Usage


@pytest.fixture
def compare(tmp_path, capsys):
    def run(*names, options=(), code=0):
        assert main(["compare", *(str(tmp_path / name) for name in names), *options]) == code
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


def test_it_names_the_setting_the_cause_and_the_tokens(tmp_path, compare):
    def results(statuses, tokens):
        message = "The solution raised NameError: \x1b[2Jpd"
        return [result(n, s, usage=Usage(10, 0, tokens, None, 0.5), message=message) for n, s in enumerate(statuses)]

    settings = {"model": "m", "extra_body": {"max_tokens": 4096}}
    write_run(tmp_path / "a", results(["passed"] * 40, 200), settings=settings)
    later = ["truncated"] * 17 + ["runtime_error"] * 2 + ["api_error"] * 2 + ["passed"] * 19
    write_run(
        tmp_path / "b", results(later, 64), agent="\x1b[2Jb", settings=settings | {"extra_body": {"max_tokens": 64}}
    )
    output = compare("a", "b")
    for line in (
        "note: agent.extra_body.max_tokens is 4096 in A, but 64 in B",
        " truncated 0 17 +17 more beyond noise (p < 0.001)",
        " runtime_error 0 2 +2",
        " NameError 0 2 +2",
        " api_error 0 2 +2",
        " Pandas 19 100.0% 47.4% -52.6 worse beyond noise (p = 0.004)",
        " output tokens 200.0 64.0 -68%",
    ):
        assert line in output.splitlines()
    assert ("agent.model" in output, "reasoning tokens" in output, "\x1b" in output) == (False, False, False)


def test_more_runs_are_ranked_and_each_is_set_against_the_first(tmp_path, compare):
    for name, passed in (("a", 20), ("b", 19), ("c", 30)):
        write_run(tmp_path / name, passing(passed))
    output = compare("a", "b", "c", options=["--json", str(tmp_path / "out/all.json")])
    assert re.findall(r"^ (\d) (\w): .* s (.*?)(?: on 40.*)?$", output + " ", re.MULTILINE)[:2] == [
        ("1", "C", "better than A"),
        ("2", "A", "not distinguishable from B"),
    ]
    assert "C - A: +25.0 points" in output
    written = json.loads((tmp_path / "out/all.json").read_text())
    assert json.loads(compare("a", "b", "c", options=["--json"])) == written
    assert [row["run"] for row in written["leaderboards"][0]["rows"]] == ["C", "A", "B"]
    found = [(c["after"], s["verdict"], len(s["flips"])) for c in written["comparisons"] for s in c["suites"]]
    assert found == [("B", "not distinguishable", 1), ("C", "better", 10)]


def test_it_says_where_a_gate_and_a_leaderboard_disagree(tmp_path, compare):
    write_run(tmp_path / "a", passing(20))
    write_run(tmp_path / "b", passing(15))
    assert (
        "(p = 0.031), one-sided\n That is a gate's test. A leaderboard's two-sided test cannot tell them apart (p = 0.062)"
        in compare("a", "b")
    )


def test_ten_tasks_without_a_flip_leave_room_for_a_difference(tmp_path, compare):
    for name in "ab":
        write_run(tmp_path / name, passing(5, 10))
    # 30.8% is the exact 95% bound on a share of which ten draws show none.
    assert "+0.0 points (95% interval -30.8 to +30.8)" in compare("a", "b")


def test_epochs_share_a_tasks_count_and_a_flip_shows_a_try_that_differs(tmp_path, compare):
    write_run(tmp_path / "a", [result(0)])
    write_run(tmp_path / "b", [result(0), result(0, "timeout", epoch=2)])
    (suite,) = json.loads(compare("a", "b", options=["--json"]))["comparisons"][0]["suites"]
    assert [(row["name"], row["after"]) for row in suite["causes"]] == [("timeout", 0.5)]
    assert suite["flips"][0]["after"] == {
        "item": "t000@2",
        "reward": 0.5,
        "status": "timeout",
        "message": "it was timeout",
    }


def test_runs_on_other_data_are_refused(tmp_path, compare):
    for name, data in (("a", "same"), ("b", "same"), ("c", "other")):
        write_run(tmp_path / name, passing(5, 10), data=data)
    assert "ds1000.data is same in A, but other in C" in compare("a", "b", "c", code=2)


def test_read_runs_gives_one_row_for_each_selected_item(tmp_path):
    paid = result(0, usage=Usage(10, 0, 5, 0, 0.25))
    write_run(tmp_path / "x/a", [paid, result(1, "timeout"), result(2, "api_error")], unfinished=["t003"])
    write_run(tmp_path / "b", [], unfinished=["t000"], day=2)
    lines = tmp_path / "x/a/results.jsonl"
    lines.write_text(lines.read_text().replace('"cost"', '"a_later_field": 1, "cost"'))
    frame = read_runs(str(tmp_path / "x"), tmp_path)
    assert list(frame["outcome"]) == ["pass", "failure", "error", "unfinished", "unfinished"]
    assert list(frame["run"].unique()) == [str(tmp_path / "x/a"), str(tmp_path / "b")]
    assert (frame["reward"].mean(), frame["cost"].sum(), frame["library"][1]) == (0.5, 0.25, "Numpy")
    assert list(frame["started"].dt.day) == [1, 1, 1, 1, 2]
    assert read_runs(tmp_path / "b")["reward"].isna().all()


def test_read_runs_leaves_no_run_out_in_silence(tmp_path):
    with pytest.raises(Outage, match="holds no run"):
        read_runs(tmp_path)
    write_run(tmp_path / "a", passing(1, 1))
    (write_run(tmp_path / "b", passing(1, 1)).folder / "run.json").write_text("{")
    with pytest.raises(Outage, match=r"b/run\.json is damaged"):
        read_runs(tmp_path)
