"""What Landlock alone refuses never counts against an answer in a measured run."""

from named_problems import RIGHT, WRONG, Cases, write_problems

from pytest_dsbench import Bench, RewardFunction
from support import level_options, level_settings

COMPUTED_PATH = "import os\ndf.to_csv(os.path.join(os.sep, 'tmp', 'x.csv'))"
SCRIPT = (
    "import os, subprocess\nopen('a.sh', 'w').write('#!/bin/sh')\nos.chmod('a.sh', 0o755)\nsubprocess.run('./a.sh')"
)
ANSWERS = {
    "right": (f"df.to_csv('/tmp/x.csv')\n{RIGHT}", "passed"),
    "wrong": (f"df.to_csv('/tmp/x.csv')\n{WRONG}", "wrong_answer"),
    "computed_path": (f"{COMPUTED_PATH}\n{RIGHT}", "sandbox_error"),
    "elsewhere": (f"import os\nos.mkdir('a')\nos.chdir('a')\ndf.to_csv('/tmp/x.csv')\n{RIGHT}", "sandbox_error"),
    "script": (f"{SCRIPT}\n{RIGHT}", "sandbox_error"),
    "refused_everywhere": (f"open(pd.__file__, 'a')\n{RIGHT}", "forbidden"),
}


def test_a_measured_run_gives_the_right_verdict_or_an_error_that_names_the_backend(project):
    lines = [{"task": f"pandas-{number:03}", "answer": code} for number, (code, _) in enumerate(ANSWERS.values())]
    project.write_lines("answers.jsonl", lines)
    options = ["--agent=replay:answers.jsonl", "--dsbench-extract=official", *level_options("landlock")]
    cases = Cases(project.pytest(*options, data=write_problems(project, ANSWERS)), ANSWERS)
    assert {name: cases.status(name) for name in ANSWERS} == {name: status for name, (_, status) in ANSWERS.items()}
    assert "the landlock sandbox refused" in cases.result("computed_path")["message"]


def test_a_policy_cannot_escape_its_penalty_by_a_refusal():
    with Bench(data="starter", **level_settings("landlock")) as bench:
        answer = f"{COMPUTED_PATH}\n{WRONG}"
        assert RewardFunction(bench)(completions=[answer], task=["pandas-000"]) == [0]
        assert bench.score("pandas-000", answer).status == "sandbox_error"
