"""The six tools, in a real sandbox."""

import random
import shlex

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.store.data import STARTER

FERRY = STARTER / "data_modeling" / "tasks" / "ferry-delays"


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter", max_turns=10_000) as bench:
        yield bench


@pytest.fixture
def episode(bench):
    with bench.episode(bench.tasks("modeling")[0]) as episode:
        yield episode


def content(episode, path):
    return episode.sandbox.read(path, 1 << 20)


def test_the_tools_and_their_arguments(episode):
    assert {tool.name: list(tool.parameters["properties"]) for tool in episode.tools} == {
        "bash": ["command"],
        "view": ["path", "start", "end"],
        "str_replace": ["path", "old_str", "new_str"],
        "insert": ["path", "start", "content"],
        "create": ["path", "content"],
        "answer": ["path_to_submission"],
    }
    assert (episode.sandbox.limits.cpus, episode.sandbox.limits.memory_mb) == (2, 2048)


def test_the_prompt_states_the_real_files(episode):
    for fact in (
        "480 rows, 6 columns: crossing, route, hour, wind_knots, cars, delay",
        "each of the 120 rows of input/test.csv",
        "Header: crossing,delay",
        "root mean squared error, on all rows. Lower is better.",
    ):
        assert fact in episode.prompt
    assert "answers" not in episode.prompt


def test_any_text_and_path_is_exact(episode):
    rng = random.Random(0)
    pieces = ["'", '"', "$(id)", "`", "\\", "\\1", "%s", " ", "\n", "\t", "EOF", "é", "🙂", "*", "-", "\x0c", "\u2028"]
    for number in range(30):
        path = f"{''.join(rng.choices(pieces, k=4))}{number}/{''.join(rng.choices(pieces, k=3))}"
        before, old, new, after, line = ("".join(rng.choices(pieces, k=6)) for _ in range(5))
        episode.call("create", path=path, content=f"{before}<{old}>{after}")
        episode.call("str_replace", path=path, old_str=f"<{old}>", new_str=new)
        episode.call("insert", path=path, start=1, content=f"{line}\n")
        text = f"{line}\n{before}{new}{after}"
        assert content(episode, path) == text.encode()
        shown = [row.partition("\t")[2] for row in episode.call("view", path=path).split("\n")]
        assert shown == text.removesuffix("\n").split("\n")
    assert episode.call("bash", command=f"wc -c < ./{shlex.quote(path)}").strip() == str(len(text.encode()))
    assert episode.call("view", path=path.partition("/")[0]).strip() == path.partition("/")[2].strip()


def test_edits_keep_the_rest_of_a_file(episode):
    episode.sandbox.write("a", b"one\r\ntwo \xff\r\nthree")
    episode.call("str_replace", path="a", old_str="one\ntwo", new_str="1\n2")
    episode.call("insert", path="a", start=4, content="four")
    episode.call("insert", path="a", start=2, content="x\ny\n")
    assert content(episode, "a") == b"1\r\nx\r\ny\r\n2 \xff\r\nthree\r\nfour\r\n"
    episode.call("create", path="b", content="")
    assert episode.call("view", path="b") == "[b is empty]"
    episode.call("insert", path="b", start=1, content="only")
    episode.call("str_replace", path="b", old_str="ly", new_str="")
    assert content(episode, "b") == b"on\n"


def test_view_shows_ranges_folders_and_large_files(episode):
    episode.call("bash", command="seq 500 > n; seq 5000000 > large; mkdir empty")
    assert episode.call("view", path="n", start=9, end=10) == "     9\t9\n    10\t10"
    assert episode.call("view", path="n").endswith("   200\t200\n[lines 1 to 200 of 500]")
    assert episode.call("view", path="n", start=500, end=900) == episode.call("view", path="n", start=500, end=-1)
    assert episode.call("view", path="large", start=7, end=8).startswith("     7\t7\n     8\t8\n[the file is over")
    assert episode.call("view", path="input").split() == ["test.csv", "train.csv"]
    assert episode.call("view", path="empty") == "[empty is an empty folder]"


def test_misuse_says_what_to_do_and_changes_nothing(episode):
    episode.call("create", path="a", content="aaa\nb\nb\n")
    episode.sandbox.write("model.bin", b"\0\1")
    for tool, arguments, advice in [
        ("view", {"path": "nothing"}, "No such file"),
        ("view", {"path": "model.bin"}, "not a text file"),
        ("view", {"path": "a", "start": 0}, "counted from 1"),
        ("view", {"path": "a", "start": 4}, "has 3 lines"),
        ("view", {"path": "a", "start": 3, "end": 2}, "before start"),
        ("view", {"path": "a\0b"}, "null"),
        ("str_replace", {"path": "a", "old_str": "c", "new_str": ""}, "does not occur"),
        ("str_replace", {"path": "a", "old_str": "b", "new_str": ""}, "2 times in a, first at lines 2 and 3"),
        ("str_replace", {"path": "a", "old_str": "aa", "new_str": ""}, "2 times"),
        ("str_replace", {"path": "a", "old_str": "", "new_str": "x"}, "old_str is empty"),
        ("insert", {"path": "a", "start": 5, "content": "x"}, "give 1 (the top) to 4 (the end)"),
        ("insert", {"path": "a", "start": 0, "content": "x"}, "give 1 (the top)"),
        ("create", {"path": "a", "content": "\ud83d"}, "UTF-8 cannot store"),
        ("create", {"path": "b/", "content": ""}, "names a folder"),
        ("create", {"path": "input/train.csv", "content": ""}, "read-only"),
    ]:
        said = episode.call(tool, **arguments)
        assert said.startswith("error:")
        assert advice in said
    assert content(episode, "a") == b"aaa\nb\nb\n"


def test_inputs_are_read_only_and_each_episode_starts_fresh(bench, episode):
    assert "[exit code" in episode.call("bash", command="touch mine; echo x >> input/train.csv")
    assert content(episode, "input/train.csv") == (FERRY / "input" / "train.csv").read_bytes()
    with bench.episode(episode.task) as other:
        assert other.call("bash", command="ls").split() == ["input"]


def test_answer_takes_only_a_file_from_inside(bench, episode):
    links = f"ln -s {FERRY / 'answers.csv'} labels.csv; ln -s /etc/passwd out.csv"
    episode.call("bash", command=f"{links}; mkfifo pipe.csv; mkdir folder.csv; truncate -s 257M large.csv")
    for path, cause in {
        # A clone in the temporary folder has a path that the sandbox's own, empty one takes.
        "labels.csv": "outside the working folder|No such file",
        str(FERRY / "answers.csv"): "outside the working folder|No such file",
        "out.csv": "outside the working folder",
        "pipe.csv": "not a regular file",
        "folder.csv": "is a folder",
        "large.csv": "the limit is 268,435,456",
        "absent.csv": "No such file",
    }.items():
        said = episode.call("answer", path_to_submission=path)
        assert said.startswith("error:")
        assert any(words in said for words in cause.split("|"))
    assert not episode.finished
    episode.call("create", path="real.csv", content=(FERRY / "answers.csv").read_text())
    episode.call("answer", path_to_submission="real.csv")
    assert bench.grade(episode).reward == 1


def test_a_search_of_the_whole_file_system_finds_no_labels(episode):
    """The search is shown to work: it finds the training table, which has the same header word."""
    search = (
        r"find / . \( -path /proc -o -path /sys \) -prune -o \( -iname '*answer*' -o -name '*.csv' \) -print0 "
        "2>/dev/null | xargs -0 grep -s -H -m1 -E '^crossing,.*delay$'"
    )
    found = episode.call("bash", command=f"{search}; grep -s -H delay input/* {FERRY / 'answers.csv'}; env")
    assert "train.csv:crossing,route" in found
    assert "crossing,delay" not in found
    assert "test.csv:" not in found


def test_running_out_of_memory_or_time_does_not_end_the_episode():
    with (
        Bench(data="starter", memory=200, command_timeout=2, cpus=1) as bench,
        bench.episode(bench.tasks("modeling")[0]) as episode,
    ):
        assert "1 CPU, 200 MB of memory and 2 seconds" in episode.prompt
        episode.call("create", path="kept", content="still here")
        assert "needed more than 200 MB" in episode.call("bash", command="python -c 'b\"x\" * (900 << 20)'")
        assert "ran for more than 2 seconds" in episode.call("bash", command="sleep 60")
        assert episode.call("bash", command="cat kept") == "still here"


def test_the_libraries_train_models(episode):
    script = (
        "import imblearn, optuna, pandas, seaborn, lightgbm, xgboost, statsmodels.api as sm\n"
        "t = pandas.read_csv('input/train.csv'); x, y = t[['hour', 'cars']], t.delay\n"
        "models = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1), xgboost.XGBRegressor(n_estimators=2)\n"
        "print([len(m.predict(x)) for m in (*(m.fit(x, y) for m in models), sm.OLS(y, x).fit())])"
    )
    assert episode.call("bash", command=f"python -c {shlex.quote(script)}").strip().endswith("[480, 480, 480]")
