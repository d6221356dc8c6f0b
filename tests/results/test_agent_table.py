"""The table of agents by suite that ``dsbench compare`` writes, and the agent's columns in ``read_runs``."""

import csv
import io
import random
import re
import shutil
import subprocess

import pytest
from runs.kit import make_run
from view.kit import passing, result, write_run

from pytest_dsbench import read_runs
from pytest_dsbench.cli import main
from pytest_dsbench.core.records import Usage

NAME = "a_b & 50% =1+1"
ODD = r'=[x] *|`<b>\input{/etc/passwd} $#~^" é模型 --'


@pytest.fixture
def table(tmp_path, capsys):
    def run(option):
        assert main(["compare", str(tmp_path), option]) == 0
        text = capsys.readouterr().out
        return list(csv.DictReader(io.StringIO(text))) if option == "--csv" else text

    return run


@pytest.fixture
def named(tmp_path):
    paid = [result(number, usage=Usage(10, 0, 5, 0, 0.25)) for number in range(40)]
    write_run(tmp_path / "a", paid, agent=NAME)
    write_run(tmp_path / "b", passing(10, 30), agent=ODD, unfinished=["t030"])


@pytest.mark.usefixtures("named")
def test_names_stay_text_in_markdown_and_csv(table):
    header, _, first, second, _, caption = table("--markdown").splitlines()
    assert header == "|  | Agent | ds1000 | Cost |"
    assert first == r"| A | a\_b \& 50% =1+1 | 100.0<sup>B</sup> (91.2, 100.0) | \$10.00 |"
    _, _, name, score, cost, _ = re.split(r"(?<!\\)\|", second)
    assert re.sub(r"\\(.)", r"\1", name).strip() == ODD
    assert not set(re.sub(r"\\.", "", name)) & set("[]*`<>$~")
    assert (score.split()[0], score.split()[-2:], cost) == ("33.3", ["n=30", "incomplete"], " unknown ")
    assert "Holm's correction" in caption
    a, b = table("--csv")
    assert (a["agent"], a["score"], a["cost"], a["better_than"], a["complete"]) == (NAME, "1.0", "10.0", "B", "true")
    assert (b["agent"], b["cost"], b["better_than"], b["complete"]) == (f"'{ODD}", "", "", "false")


@pytest.mark.usefixtures("named")
def test_the_latex_compiles_and_shows_each_name(tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext, as in Debian's texlive-latex-base and poppler-utils")
    rng = random.Random(0)
    for number in range(12):
        name = "".join(chr(rng.randrange(rng.choice([127, 127, 0x250, 0x1FFFF]))) for _ in range(4))
        write_run(tmp_path / f"c{number}", passing(1, 2), agent=name, strict="v1")
    assert main(["compare", str(tmp_path), f"--latex={tmp_path / 'table.tex'}"]) == 0
    paper = r"\documentclass{article}\pdfpagewidth=40cm\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    shown = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    # LaTeX's default font draws an underscore as a rule.
    assert re.search(r"A +a[_ ]b & 50% =1\+1 +100\.0 ?B .*10\.00", shown)
    assert all(text in shown for text in (r"<b>\input{/etc/passwd}", "[U+6A21]", "(91.2, 100.0)", "strict tests"))


def test_a_mark_needs_a_difference_that_survives_the_correction(tmp_path, table):
    write_run(tmp_path / "a", passing(26))
    write_run(tmp_path / "b", passing(20))
    assert [row["better_than"] for row in table("--csv")] == ["B", ""], "six flips give p = 0.031"
    write_run(tmp_path / "c", passing(23))
    write_run(tmp_path / "d", passing(40))
    assert [row["better_than"] for row in table("--csv")] == ["", "", "", "A B C"]


@pytest.mark.parametrize(
    ("other", "title"),
    [
        ({"strict": "v1 seed=0"}, "ds1000, strict tests"),
        ({"edition": "verified v1-abc"}, "ds1000, verified edition"),
        ({"data": "other"}, "ds1000 (2)"),
        ({"grader": "v2"}, "ds1000 (2)"),
    ],
)
def test_scores_that_mean_other_things_are_never_marked_against_each_other(tmp_path, table, other, title):
    write_run(tmp_path / "a", passing(40))
    write_run(tmp_path / "b", passing(0), **other)
    first, second = table("--csv")
    assert (first["better_than"], second["better_than"], second["column"]) == ("", "", title)
    assert "cannot be compared" in table("--markdown")


def test_an_agents_runs_on_different_suites_share_a_row(tmp_path, table):
    for folder, suite in (("a", "ds1000"), ("b", "analysis"), ("c", "ds1000")):
        make_run(tmp_path / folder, {"t1": [1], "t2": [0]}, suite=suite, agent="m")
    found = [(row["row"], row["agent"], row["suite"]) for row in table("--csv")]
    assert found == [("A", "m (a)", "ds1000"), ("A", "m (a)", "analysis"), ("B", "m (c)", "ds1000")]


def test_read_runs_has_the_model_and_its_settings(tmp_path):
    chat = {"model": "m", "temperature": 0.5, "limits": {"turns": 3}, "stop": ["x"], "library": "a tag's name"}
    write_run(tmp_path / "a", passing(1, 1), settings=chat)
    write_run(
        tmp_path / "b", passing(1, 1), settings={"command": "c", "model": {"model": "n", "reasoning_effort": "low"}}
    )
    write_run(tmp_path / "c", passing(1, 1))
    frame = read_runs(tmp_path)
    assert list(frame["model"].fillna("")) == ["m", "n", ""]
    first = frame.iloc[0]
    assert (first["temperature"], first["limits.turns"], first["stop"]) == (0.5, 3, '["x"]')
    assert (first["library"], first["agent.library"], frame["reasoning_effort"][1]) == ("Pandas", "a tag's name", "low")
    assert read_runs(tmp_path / "c")["model"].isna().all()
