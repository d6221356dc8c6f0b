"""The spreadsheet engine: in an agent's sandbox, on the real workbooks, and for formulas that store no result."""

import math
import shlex
import subprocess
import sys
from datetime import datetime

import ironcalc
import openpyxl
import pytest
import xlsxwriter

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import DataError
from pytest_dsbench.extend.recalc import recalc as module
from pytest_dsbench.extend.recalc.recalc import recalc
from pytest_dsbench.suites.analysis.challenges import read_questions
from pytest_dsbench.suites.analysis.inputs import given_files
from pytest_dsbench.suites.analysis.sheets import render
from support import DATA, level_settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:openpyxl")


def write(path, **cells):
    book = openpyxl.Workbook()
    for address, value in cells.items():
        book.active[address] = value
    book.save(path)
    return path


def results(path):
    return {cell.coordinate: cell.value for row in openpyxl.load_workbook(path, data_only=True).active for cell in row}


def formula_results(path):
    formulas, values = openpyxl.load_workbook(path), openpyxl.load_workbook(path, data_only=True)
    cells = (cell for sheet in formulas.worksheets for cell in sheet._cells.values() if cell.data_type == "f")
    return {(cell.parent.title, cell.coordinate): values[cell.parent.title][cell.coordinate].value for cell in cells}


def agree(one, other):
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-7)
    return one == other


def test_an_agent_recalculates_at_every_sandbox_level(level):
    script = (
        "import openpyxl, recalc; b = openpyxl.Workbook(); b.active.append([21, '=A1*2']); b.save('a.xlsx');"
        "recalc.recalc('a.xlsx'); print(openpyxl.load_workbook('a.xlsx', data_only=True).active['B1'].value)"
    )
    bench = Bench(data="starter", workbooks="files", **level_settings(level))
    with bench, bench.episode(bench.tasks("analysis")[0]) as episode:
        assert "python -m recalc" in episode.prompt
        assert episode.call("bash", command=f"python -c {shlex.quote(script)}") == "42\n"
        assert "formulas calculated" in episode.call("bash", command="python -m recalc input/*.xlsx copy.xlsx")


@pytest.mark.shared
def test_a_changed_input_of_challenge_12_gives_what_a_second_engine_gives(tmp_path):
    change = """
import glob, openpyxl
book = openpyxl.load_workbook(*glob.glob("input/*.xlsx"))
book["Inputs"]["L16"] = 0.035  # Inflation
book.save("copy.xlsx")
"""
    read = 'import openpyxl; print(openpyxl.load_workbook("copy.xlsx", data_only=True)["Financial Statements"]["W43"].value)'
    seen = []

    def agent(episode):
        seen.append(episode.call("bash", command=f"python -c {shlex.quote(change)}; python -c {shlex.quote(read)}"))
        (tmp_path / "changed.xlsx").write_bytes(episode.sandbox.read("copy.xlsx", 1 << 24))
        seen.append(episode.call("bash", command=f"python -m recalc copy.xlsx && python -c {shlex.quote(read)}"))
        (tmp_path / "ours.xlsx").write_bytes(episode.sandbox.read("copy.xlsx", 1 << 24))
        episode.call("answer", answer="D")

    with Bench(data=DATA, workbooks="files") as bench:
        assert bench.run(next(task for task in bench.tasks("analysis") if task.id == "c12-q01"), agent).reward == 1
    second = ironcalc.load_from_xlsx(str(tmp_path / "changed.xlsx"), "en", "UTC", "en")
    second.evaluate()
    second.save_to_xlsx(str(tmp_path / "theirs.xlsx"))
    ours, theirs = formula_results(tmp_path / "ours.xlsx"), formula_results(tmp_path / "theirs.xlsx")
    stored = formula_results(*(DATA / "data_analysis/data/00000012").glob("*.xlsx"))
    assert seen[0] == "None\n"
    assert agree(float(seen[1].split()[-1]), theirs["Financial Statements", "W43"])
    assert not agree(stored["Financial Statements", "W43"], theirs["Financial Statements", "W43"])
    assert [cell for cell in stored if not agree(ours[cell], theirs[cell])] == []


@pytest.mark.shared
@pytest.mark.parametrize(("labels", "count"), [("c04 c35", 339), pytest.param("", 3099, marks=pytest.mark.full)])
def test_the_real_workbooks_give_the_results_that_excel_stored(tmp_path, labels, count):
    challenges = {q.challenge for q in read_questions(DATA / "data_analysis").values()}
    files = [path for each in challenges if each.label in (labels or each.label) for path in given_files(each)]
    compared = []
    for path in (path for path in files if path.suffix == ".xlsx"):
        recalc(path, copy := tmp_path / "copy.xlsx")  # As Excel saved it.
        openpyxl.load_workbook(path).save(copy)  # And without the results, which must not be merely kept.
        recalc(copy)
        ours = formula_results(copy)
        stored = {cell: value for cell, value in formula_results(path).items() if value is not None}
        compared += [(path.name, cell, value, ours[cell]) for cell, value in stored.items()]
    assert [entry for entry in compared if not agree(*entry[2:])] == []
    assert len(compared) == count


def test_a_circular_reference_is_solved_and_every_kind_of_result_is_stored(tmp_path):
    cells = {"A1": 100, "A2": "=A1+A3", "A3": "=A2*0.1", "A4": "=1/0", "A5": "=A1>1", "A6": '="a<"&A1'}
    book = openpyxl.load_workbook(write(path := tmp_path / "a.xlsx", **cells, A7="=DATE(2020,1,2)"))
    book.active["A7"].number_format = "yyyy-mm-dd"
    book.create_sheet("Other")["B2"] = "=Sheet!A2*9"
    book.save(path)
    assert "circular references were solved" in recalc(path)
    expected = [100, pytest.approx(1000 / 9), pytest.approx(100 / 9), "#DIV/0!", True, "a<100", datetime(2020, 1, 2)]
    assert list(results(path).values()) == expected
    assert formula_results(path)["Other", "B2"] == pytest.approx(1000)


def test_random_numbers_change_unless_they_are_seeded(tmp_path):
    path, drawn = write(tmp_path / "a.xlsx", A1="=RAND()"), []
    for seed in (None, None, 7, 7):
        recalc(path, seed=seed)
        drawn.append(results(path)["A1"])
    assert (len(set(drawn)), drawn[2]) == (3, drawn[3])


def test_errors_and_unknown_results_are_named(tmp_path):
    path = write(tmp_path / "a.xlsx", A1=1, A2="=A1+1", A3="=NOSUCH(1)", B1="=1/0", B2="=B1")
    assert recalc(path).splitlines() == [
        "3 formulas calculated",
        "Unknown, stored as #NAME?, because NOSUCH is not supported: Sheet!A3",
        "#DIV/0! in 2: Sheet!B1:B2",
    ]
    assert (results(path)["A2"], results(path)["A3"]) == (2, "#NAME?")


@pytest.mark.parametrize(("name", "cause"), [("a.csv", "not a readable .xlsx"), ("absent.xlsx", "No such file")])
def test_the_command_names_the_cause_without_a_traceback(tmp_path, name, cause):
    (tmp_path / "a.csv").write_text("a,b")
    done = subprocess.run([sys.executable, module.__file__, tmp_path / name], capture_output=True, text=True)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_prompt_has_the_results_that_a_file_does_not_store(tmp_path):
    path = write(tmp_path / "a.xlsx", A1=4, B1="=A1*2", C1="=NOSUCH(A1)", D1='="x"&B1')
    assert render.render(path)[0].lines == ['A1:4|8{=A1*2}|?{=NOSUCH(A1)}|x8{="x"&B1}']
    write(path, A1="=A1+1", B1="=IFERROR(A1,0)", C1="=TODAY()", D1="=1+1")
    assert render.render(path)[0].lines == ["A1:?{=A1+1}|?{=IFERROR(A1,0)}|?{=TODAY()}|2{=1+1}"]


@pytest.mark.parametrize(
    ("stored", "line"),
    [
        ((0, 0), "A1:4|8{=A1*2}|5{=A1+1}"),  # What XlsxWriter stores unless it is told.
        ((9, 0), "A1:4|9{=A1*2}|0{=A1+1}"),
        ((9, ""), "A1:4|9{=A1*2}|5{=A1+1}"),
    ],
)
def test_stored_results_stay_unless_they_are_placeholders(tmp_path, stored, line):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 4)
        sheet.write_formula("B1", "=A1*2", None, stored[0])
        sheet.write_formula("C1", "=A1+1", None, stored[1])
    assert render.render(path)[0].lines == [line]


def test_a_calculation_that_does_not_end_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(render, "MAX_CALCULATION_SECONDS", 0.001)
    with pytest.raises(DataError, match=r"a\.xlsx has formulas without results"):
        render.render(write(tmp_path / "a.xlsx", A1="=1+1"))
