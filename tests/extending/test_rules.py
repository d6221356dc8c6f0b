"""A suite or backend that breaks a rule gets a message, and never a score."""

import re
import sys

import numpy as np
import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.core import registry
from pytest_dsbench.extend import Brief, Status, Submission, Suite, Task, Verdict, tool
from pytest_dsbench.sandbox.backends import BACKENDS
from support import ROOT


class Sums(Suite):
    name = "sums"
    options = {"base": "10"}  # noqa: RUF012

    def tasks(self):
        return [Task("sums", "sum-1")]

    def identity(self):
        return {"data": "v1", "grader": "v1"}

    def brief(self, task, sandbox):
        return Brief("2 + 2?", [tool("answer", "Submit.", Submission, final=True, content=("string", "The sum."))])

    def reference(self, task):
        return Submission("4")

    def grade(self, task, submission):
        return Verdict(Status.PASSED, "right", 1.0)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a class, or a changed ``Sums``, in this process."""

    def forget():
        registry._installed.cache_clear()
        registry._declared.cache_clear()

    def install(point="sums", target=None, group="suites", **members):
        monkeypatch.setattr(sys.modules[__name__], "Changed", target or type("Changed", (Sums,), members), False)
        info = tmp_path / "theirs-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[pytest_dsbench.{group}]\n{point} = {__name__}:Changed\n")
        monkeypatch.syspath_prepend(tmp_path)
        for classes in (registry.SUITES, BACKENDS):
            monkeypatch.setattr(classes, "_loaded", {})
        forget()

    yield install
    forget()


def listing(*tasks):
    return {"tasks": lambda self: tasks}


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"name": "other"}, 'needs name = "sums". Fix or uninstall theirs.'),
        ({"target": dict}, "no subclass of pytest_dsbench.extend.Suite"),
        ({"target": type("Bare", (Suite,), {"name": "sums"})}, "lacks brief, grade, identity, reference, tasks"),
        ({"point": "settings", "name": "settings"}, "a suite's name is a lower-case identifier other than"),
        ({"point": "ds1000", "name": "ds1000"}, "add ds1000 to pytest_dsbench.suites. Uninstall one."),
        (listing(Task("sums", "../up")), "cannot be a task's id"),
        (listing(Task("sums", "a@2")), "cannot be a task's id"),
        (listing(Task("sums", "a"), Task("sums", "a")), "lists the task a twice"),
        (listing(Task("other", "a")), "lists a as a task of other"),
        (listing(Task("sums", "c90-q01")), "Both analysis and sums have a task c90-q01"),
    ],
)
def test_a_faulty_suite_is_named(install, how, message):
    install(**how)
    with pytest.raises(Outage, match=re.escape(message)):
        Bench(data="starter").score("c90-q01", "4")


@pytest.mark.parametrize(
    ("status", "reward", "expected"),
    [
        *((Status.PASSED, reward, ("internal_error", None)) for reward in (0, None, 100, float("nan"))),
        (Status.WRONG_ANSWER, -1, ("internal_error", None)),
        (Status.JUDGE_ERROR, 0.0, ("judge_error", None)),
        (Status.PASSED, np.float32(0.5), ("passed", 0.5)),
    ],
)
def test_a_reward_must_go_with_its_status(install, tmp_path, status, reward, expected):
    install(grade=lambda *_: Verdict(status, "said", reward, {"rows": np.int64(3)}))
    with Bench(data="starter", out=tmp_path / "run") as bench:
        result = bench.score("sum-1", "4")
    assert (result.status, result.reward) == expected
    assert (tmp_path / "run/report.html").exists()


def test_options_and_a_data_folder_reach_the_suite(install, tmp_path):
    install()
    (tmp_path / "data/sums").mkdir(parents=True)
    context = Bench(data=tmp_path / "data", suite_option="sums.base=1,2").suites["sums"].context
    assert (context.options, context.data) == ({"base": "1,2"}, (tmp_path / "data/sums").resolve())
    with pytest.raises(Outage, match=r"has the option sums\.bsae\. Did you mean sums\.base\?"):
        Bench(suite_option="sums.bsae=2")


@pytest.mark.parametrize("place", ["data/sums", "cache/data/sums", "elsewhere"])
def test_no_place_with_answers_can_be_mounted(install, tmp_path, monkeypatch, place):
    install(private_paths=classmethod(lambda cls: [tmp_path / "elsewhere"]))
    monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path / "cache"))
    for folder in ("data/sums", place):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / "peek.yaml").write_text(f"command: ls\nmounts: [{place}]\n")
    with pytest.raises(Outage, match="would show the agent the answers"):
        Bench(data=tmp_path / "data", agent=str(tmp_path / "peek.yaml")).load_agent()


def test_a_backend_needs_only_the_protocol_and_is_never_chosen_unasked(install):
    class Mine:
        name = "aaa"

        def __init__(self, settings):
            inner = Bench(data="starter").backend()
            self.check, self.prepare, self.launch = inner.check, inner.prepare, inner.launch

    install("aaa", Mine, "sandboxes")
    assert Bench(data="starter").backend().name != "aaa"
    with Bench(data="starter", sandbox="AAA", workbooks="files") as bench, bench.episode("c90-q01") as episode:
        assert (episode.call("bash", command="echo $((6 * 7))").strip(), bench.backend().name) == ("42", "aaa")
    with pytest.raises(Outage, match=r"sandbox=aab is not valid: choose from auto, .*aaa"):
        Bench(sandbox="aab")


def test_generic_code_has_no_suites_name_in_a_string():
    names = {text for name, suite in registry.SUITES.items() for text in (name, suite.title, suite.folder) if text}
    patterns = [rf"""["']{name}["'/]|suites\.{name}\b""" for name in names - {"tasks"}]
    # That word also names a run's folder of episodes, and counts of tasks.
    pattern = re.compile("|".join([*patterns, r"""(==|!=|suites\[|SUITES\[) ?["']tasks["']|suites\.tasks\b"""]))
    generic = [path for path in ROOT.glob("pytest_dsbench/**/*.py") if "suites" not in path.relative_to(ROOT).parts]
    code = {path: re.sub(r'(?s)""".*?"""', "", path.read_text()) for path in generic}
    assert not [path.name for path in generic if pattern.search(code[path])]
