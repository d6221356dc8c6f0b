"""Collection, fixtures and outcomes, through real pytest runs."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest

from support import properties

FIRST = "dsbench/ds1000::test_task[pandas-000]"
RIGHT = "result = df.groupby('branch')['days'].sum()"


def collected(run):
    return [line for line in run.output.splitlines() if line.startswith("dsbench/")]


def test_an_unrelated_run_is_untouched_even_with_its_own_agent_option(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--agent')")
    project.write(
        "test_own.py",
        """
        import sys, pytest
        def test_own(request):
            assert request.config.getoption("--agent") == "smith"
            assert not {"pandas", "pytest_dsbench.bench"} & sys.modules.keys()
            with pytest.raises(pytest.FixtureLookupError):
                request.getfixturevalue("sandbox")
        """,
    )
    run = project.pytest("--agent=smith", data=None, out=False)
    assert run.code == 0
    assert "1 passed" in run.output
    assert not (project.path / "reports").exists()
    assert FIRST in collected(project.pytest("--dsbench-agent=reference", "--agent=smith", "--co", "-q"))


def test_collection_needs_no_data_and_k_selects_by_library(project, tmp_path):
    folder = tmp_path / "pandas-numpy-modeling"
    folder.mkdir()
    project.write("pytest.ini", "[pytest]\npython_functions = check_*\naddopts = --strict-markers")
    project.write(
        "conftest.py",
        """
        import json, pytest
        from _pytest.mark import KeywordMatcher
        def pytest_collection_finish(session):
            words = "pandas numpy matplotlib sklearn scipy pytorch tensorflow ds1000 analysis modeling".split()
            marks = "origin semantic difficult_rewrite surface asta_validation asta_test weak weak_under_strict".split()
            counts = {w: sum(KeywordMatcher.from_item(i)(w) for i in session.items) for w in words}
            counts |= {m: sum(bool(i.get_closest_marker(m)) for i in session.items) for m in marks}
            open("counts.json", "w").write(json.dumps(counts))
        """,
    )
    env = {"DSBENCH_CACHE": str(tmp_path / "cache")}
    ids = collected(project.pytest("--agent=reference", "--co", "-q", data=None, cwd=folder, env=env))
    assert len(set(ids)) == 1540
    assert {FIRST, "dsbench/analysis::test_task[c01-q06]", "dsbench/modeling::test_task[titanic]"} < set(ids)
    assert json.loads((folder / "counts.json").read_text()) == {
        **{"pandas": 291, "numpy": 220, "matplotlib": 155, "sklearn": 115, "scipy": 106, "pytorch": 68},
        **{"tensorflow": 45, "ds1000": 1000, "analysis": 466, "modeling": 74},
        **{"origin": 452, "semantic": 234, "difficult_rewrite": 162, "surface": 152},
        **{"asta_validation": 100, "asta_test": 900, "weak": 354, "weak_under_strict": 104},
    }
    assert not (tmp_path / "cache").exists()


def test_each_kind_of_ending_reaches_the_reports(project):
    project.write(
        "agents/mixed.py",
        f"""
        def agent(episode):
            number = int(episode.task.id[-3:])
            if number == 0:
                assert episode.call("bash", command="python -c 'import pandas; print(pandas.__version__)'") == "1.5.3\\n"
                assert episode.call("nope").startswith("error:")
                episode.call("submit", code={RIGHT!r})
                return "result = 0"
            if number == 1: return "result = df"
            if number == 2: return "raise ValueError('\\\\ud83d \\\\0 \\\\x1b[31m </failure> & \\\\n more')"
            if number == 3: return None
            if number == 4: return 1 / 0
            if number == 5: return "x = '\\ud83d'"
            while number == 6: episode.call("bash", command="sleep 3")
        """,
    )
    run = project.pytest("--agent=mixed", "-k", "pandas", "-n", "2", "--junitxml=own.xml", "--dsbench-max-seconds=8")
    expected = ["passed", "wrong_answer", "runtime_error", "no_answer", "agent_error", "invalid", "timeout"]
    assert run.statuses == {f"pandas-00{n}": status for n, status in enumerate(expected)}
    assert run.code == 1
    for suite in (run.junit, ElementTree.parse(project.path / "own.xml").getroot()[0]):
        assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["7", "5", "1"]
        totals = properties(suite)
        assert float(totals["ds1000.score"]) == pytest.approx(1 / 6)
        assert (totals["ds1000.complete"], totals["ds1000.origin"], totals["agent"]) == ("false", "starter", "mixed")
        assert {"sandbox", "ds1000.data", "ds1000.environment", "ds1000.grader"} <= totals.keys()
        cases = {case.get("name"): case for case in suite.iter("testcase")}
        assert {case.get("classname") for case in cases.values()} == {"dsbench.ds1000"}
        rewards = Counter(properties(case).get("reward") for case in cases.values())
        assert rewards == {"1.0": 1, "0.0": 5, None: 1}
        assert "timeout: " in cases["test_task[pandas-006]"].find("failure").get("message")
        assert "agent_error: " in cases["test_task[pandas-004]"].find("error").get("message")
    assert [run.output.count(f"test_task[pandas-00{number}]") for number in (1, 4)] == [0, 1], "errors alone are listed"
    assert all(words in run.output for words in ("not the benchmark's", "incomplete", "by library", "mixed.py:"))
    assert "Traceback" not in run.output
    assert "\x1b" not in run.output


def test_conftests_can_wrap_the_fixtures_and_an_id_can_be_pasted(project):
    project.write("pytest.ini", "[pytest]\ndsbench_agent = reference\ndsbench_data = starter")
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture
        def sandbox(sandbox, task):
            if task.id == "pandas-002":
                raise RuntimeError("no room")
            sandbox.write("hint.txt", b"result = df")
            return sandbox
        """,
    )
    project.write(
        "deeper/conftest.py",
        """
        import pytest
        @pytest.fixture
        def agent(agent, task):
            return agent if task.id == "pandas-000" else lambda episode: episode.call("bash", command="cat hint.txt")
        """,
    )
    ids = [FIRST.replace("-000", f"-{number}") for number in ("000", "001", "002")]
    run = project.pytest(*ids, data=None, out=False, cwd=project.path / "deeper")
    (run.folder,) = project.path.glob("deeper/reports/conftest/*")
    assert run.statuses == {"pandas-000": "passed", "pandas-001": "wrong_answer", "pandas-002": "internal_error"}
    assert "no room" in run.results["pandas-002"]["message"]


def test_an_agent_that_dumps_its_episode_finds_no_tests(project):
    project.write(
        "spy.py",
        """
        import gc, types
        def agent(episode):
            seen, queue, texts = set(), [episode], []
            for value in queue:
                if id(value) in seen or isinstance(value, (type, types.ModuleType)):
                    continue
                seen.add(id(value))
                texts += [value] * isinstance(value, str)
                queue += value.__closure__ or () if isinstance(value, types.FunctionType) else gc.get_referents(value)
            open("dump.txt", "w").write("\\n".join(texts))
        """,
    )
    project.pytest("--agent=spy.py", FIRST)
    dump = (project.path / "dump.txt").read_text()
    assert "library loan" in dump
    assert "generate_ans" not in dump
    assert "groupby" not in dump


GOOD = {"metadata": {"problem_id": 0, "library": "Pandas"}, "prompt": "p", "reference_code": "r"}
GOOD["code_context"] = "def test_execution(solution): pass"
BAD_INPUT = {
    "agent": (["--agent=referense"], {}, "Did you mean reference?"),
    "agent that does not load": (["--agent=a.py"], {"a.py": "x = 1\nimport nowhere"}, "a.py:2: "),
    "id": (["--agent=reference", FIRST.replace("pandas", "panda"), "-n", "2"], {}, f"Did you mean {FIRST}?"),
    "option": (["--agent=reference", "--dsbench-sandbox=jail"], {}, "--dsbench-sandbox=jail"),
    "replay": (["--agent=replay:a.jsonl"], {"a.jsonl": '{"task": "pandas-000", "answer": ""}\n{"task"'}, "a.jsonl:2: "),
    "missing replay": (["--agent=replay:a.jsonl"], {}, "a.jsonl does not exist"),
    "missing data": (["--agent=reference", "--dsbench-data=d"], {}, "does not exist"),
    "data": (
        ["--agent=reference", "--dsbench-data=d"],
        {"d/ds1000/ds1000.jsonl": f"{json.dumps(GOOD)}\n\n{json.dumps(GOOD | {'prompt': 5})}"},
        "ds1000.jsonl:3: prompt",
    ),
    "tests that are not Python": (
        ["--agent=reference", "--dsbench-data=d", "-n", "2"],
        {"d/ds1000/ds1000.jsonl": json.dumps(GOOD | {"code_context": "def test_execution(:"})},
        "ds1000.jsonl:1: code_context is not valid Python",
    ),
}


@pytest.mark.parametrize(("arguments", "files", "cause"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_gets_one_message_before_any_task(project, arguments, files, cause):
    for name, text in files.items():
        project.write(name, text)
    run = project.pytest(*arguments)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert run.output.count(cause) == 1
    assert "Traceback" not in run.output
    assert not run.folder.exists()
