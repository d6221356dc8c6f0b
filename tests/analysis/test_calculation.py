"""``recalc`` gives what Excel shows, or says that it does not know: one test for each cause of a miss."""

import random
import re
import zipfile
from datetime import datetime

import openpyxl
import pytest
import xlsxwriter
from openpyxl.packaging.relationship import Relationship
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.workbook.external_link.external import (
    ExternalBook,
    ExternalCell,
    ExternalLink,
    ExternalRow,
    ExternalSheetData,
    ExternalSheetDataSet,
    ExternalSheetNames,
)
from openpyxl.worksheet.formula import ArrayFormula, DataTableFormula
from openpyxl.worksheet.table import Table

from pytest_dsbench.extend.recalc.calculation.cells import Area, Cell, Uncomputable, ranges
from pytest_dsbench.extend.recalc.calculation.syntax import parse
from pytest_dsbench.extend.recalc.recalc import recalc
from pytest_dsbench.suites.analysis.sheets import render

ROWS = [[1, 2, 3], [101, 202, 303], ["a", None, "c"], [None, 5, 0], ["#N/A", 7, "#N/A"]]
NAMES = {
    "Uplift": "Sheet!$A$1:$C$1",
    "Above": "Sheet!A$2",
    "Moving": "OFFSET(Sheet!$A$1,0,0,1,3)",
    "Doubled": "Sheet!$A$1:$C$1*2",
    "YTD2020": "1+2",
    "Prices": "Sales[Unit price]",
    "Twice": "_xlfn.LAMBDA(_xlpm.x,_xlpm.x*2)",
    "Loop": "Loop+1",
    "Pmt": "Sheet!$C$1",
    "_xlfn.XOR": "#NAME?",
}


def workbook(**cells):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    for name, formula in NAMES.items():
        book.defined_names[name] = DefinedName(name, attr_text=formula)
    sales = book.create_sheet("It's sold")
    for row in (["Item", "Unit price", "P&L #"], ["x", 10, "=Sales[[#This Row],[Unit price]]*2"], ["y", 30, "=[@[Unit price]]*3"]):  # fmt: skip
        sales.append(row)
    sales.add_table(Table(displayName="Sales", ref="A1:C3"))
    for address, value in cells.items():
        book.active[address] = value
    return book


def calculated(book, tmp_path, **options):
    book.save(path := tmp_path / "a.xlsx")
    return read(path, recalc(path, **options))


def read(path, summary):
    sheet = openpyxl.load_workbook(path, data_only=True).active
    return {cell.coordinate: cell.value for row in sheet for cell in row}, summary


def named(summary, words):
    """The cells of the first sheet that the summary lists beside these words."""
    lines = "\n".join(line for line in summary.splitlines() if words in line)
    areas = map(Area.parse, re.findall(r"Sheet!([A-Z0-9:]*\d)", lines))
    return {str(Area(*cell[1:], *cell[1:])) for area in areas for cell in area.cells("")}


# Each stands in column B, below the data. Braces mark an array formula.
CASES = {
    "implicit intersection": {
        "Uplift": 2,
        "Moving*2": 4,
        "2:2+1": 203,
        "INDEX(A1:C2,2,0)": 202,
        "A2:INDEX(A2:C2,3)": 202,
        "A1:A2": "#VALUE!",
        "SUM(A1:C1*2)": 4,
        "SUM(IF(A1:C1>1,A1:C1))": 6,
        "SUMPRODUCT(IF(A1:C1>1,A1:C1))": 6,
        "IF(A1=1,A2:C2)": 202,
        "SUM(ROW(A2:A4))": 2,
        "1+{5,6}*2": 11,
        "_xlfn.LET(_xlpm.uplift,A2:C2,_xlpm.uplift+1)": 203,
    },
    "arrays in ordinary formulas": {
        "SUMPRODUCT(LEN(A2:C2)*Uplift)": 18,
        "LOOKUP(2,1/(A1:C1<3),A2:C2)": 202,
        "MATCH(1,INDEX((A1:C1=3)*1,0),0)": 3,
        "_xlfn.AGGREGATE(15,6,A2:C2/(A1:C1>2),1)": 303,
        "SUM(COUNTIF(A1:C1,{1,2}))": 2,
        "SUM(VLOOKUP(1,A1:C1,{2,3},0))": 5,
        "SUM(_xlfn._xlws.FILTER(A2:C2,A1:C1>1))": 505,
        'IF(A1=1,_xlfn.MAXIFS(A2:C2,A1:C1,"<3",A2:C2,">0"))': 202,
        "SUMPRODUCT(RANK(A1:C1,A1:C1))": 6,
        "SUMPRODUCT(LOOKUP(A1:C1,{1,3},{10,20}))": 40,
        'SUMPRODUCT(CODE(MID("ab",{1,2},1)))': 195,
    },
    "array formulas": {
        "{SUM(IF(A1:C1>1,A1:C1))}": 5,
        "{A2:C2}": 101,
        "{A5:C5}": "#N/A",
        "{SQRT(-A1:C1)}": "#NUM!",
        "{VALUE(A3)}": "#VALUE!",
        '{SUM(IFERROR(--MID("1x23",ROW(INDIRECT("1:"&4)),1),0))}': 6,
        "{SUM(VLOOKUP(A1:A2,A1:C2,2,0))}": 204,
        '{INDIRECT("C"&SMALL(IF(A1:A2>1,ROW(A1:A2)),ROW(1:1)))}': 303,
        "{OFFSET(A1,ROW(INDEX(A1:A2,1)),0)}": 101,
        "{SUM(NETWORKDAYS(A1:B1+1,B1:C1+2))}": 6,
    },
    "arrays of references": {
        "SUMPRODUCT(SUBTOTAL(9,OFFSET(A1:A2,,{1,2})))": 510,
        "SUMPRODUCT(N(OFFSET(A1,{0;1},{1,2})))": 510,
        'SUMPRODUCT(SUMIF(INDIRECT({"A1:A2","B1:B2"}),">1"))': 305,
        'SUMPRODUCT(COUNTIF(OFFSET(A1:A2,,{0,1}),{">100";">0"}))': 6,
    },
    "names": {
        "Above": 202,
        "SUM(Doubled+1)": 15,
        "YTD2020*2": 6,
        "Twice(4)": 8,
        "IFERROR(undefined,1)": 1,
        "PMT(0,Pmt,-30)": 10,
        "_xlfn.XOR(1,0)": True,
    },
    "structured references": {
        "SUM(Sales[P&L '#])": 110,
        "SUM(Prices)": 40,
        "ROWS(Sales)+ROWS(Sales[#All])": 5,
        "Sales[[#Headers],[Item]]": "Item",
        "SUM(Sales[[Unit price]:[P&L '#]])": 150,
        'VLOOKUP("y",Sales[],2,FALSE)': 30,
        "Sales[[#Totals],[Item]]": "#REF!",
    },
    "negative sizes": {"SUM(OFFSET(C1,0,0,1,-2))": 5, "SUM(OFFSET(C2,0,0,-2,-2))": 510},
    "functions": {
        '_xlfn.TEXTJOIN(",",,A3:C3)': "a,c",
        "VLOOKUP(A4,A1:C4,2,0)": "#N/A",
        "VLOOKUP(0,A1:C4,2,0)": "#N/A",
        "HLOOKUP(0,A4:C5,1,FALSE)&VLOOKUP(0,C1:C4,1,0)": "00",
        'VLOOKUP("a",A1:C4,2,0)&"!"': "!",
        'SUMIF(A5:C5,"<>#N/A")': 7,
        "A1*0.1+0.2-0.3": 0,
        "A4": 0,
        "IF(A1=1,A4)": 0,
        "1/0": "#DIV/0!",
        "SQRT(-1)": "#NUM!",
        'COUNTIF(A5:C5,"#N/A")': 2,
        "SUMIF(A1:B2,202,B1:B2)": 303,
        "SUM(A1:C1 B1:B2, (A1,B2))": 205,
        "\"a(\"\"{\"&'It''s sold'!A2": 'a("{x',
    },
}
EXPECTED = [(cause, formula, value) for cause, cases in CASES.items() for formula, value in cases.items()]


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    book = workbook()
    for row, (_, formula, _) in enumerate(EXPECTED, 10):
        is_array = formula.startswith("{")
        book.active[f"B{row}"] = ArrayFormula(f"B{row}", f"={formula[1:-1]}") if is_array else f"={formula}"
    found, _ = calculated(book, tmp_path_factory.mktemp("cases"))
    return {formula: found[f"B{row}"] for row, (_, formula, _) in enumerate(EXPECTED, 10)}


@pytest.mark.parametrize("cause", CASES)
def test_a_formula_gives_what_excel_shows(values, cause):
    assert {formula: values[formula] for formula in CASES[cause]} == CASES[cause]


def test_a_name_for_a_row_intersects_in_a_file_and_in_a_prompt(tmp_path):
    book = workbook(A7="=A2*Uplift", B7="=B2*Uplift", C7="=C2*Uplift")
    book.save(tmp_path / "prompt.xlsx")
    assert render.render(tmp_path / "prompt.xlsx")[0].lines[-1] == "A7:101{A7:C7=A2*Uplift}|404|909"
    found, _ = calculated(book, tmp_path)
    assert [found[cell] for cell in ("A7", "B7", "C7")] == [101, 404, 909]
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active["B7"].value == "=B2*Uplift"


def test_only_an_array_formula_fills_other_cells(tmp_path):
    book = workbook(E1=ArrayFormula("E1:F3", "=A1:A2*2"), E2="stale", G1="=SUM(E1:E2)", H1="=_xlfn.SEQUENCE(2)")
    found, _ = calculated(book, tmp_path)
    assert [found[cell] for cell in ("E1", "E2", "F2", "E3", "G1", "H1", "H2")] == [2, 202, 202, "#N/A", 204, 1, None]


@pytest.mark.parametrize(("count", "column"), [(2, [1, 2, None, None]), (4, [1, 2, 3, 4])])
def test_a_dynamic_array_takes_the_size_of_its_result(tmp_path, count, column):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", [count, 0, 0, 0])
        sheet.write_dynamic_array_formula("B1:B3", "=SEQUENCE(A1)")
        sheet.write_formula("C1", "=SUM(_xlfn.ANCHORARRAY(B1))")
    found, _ = read(path, recalc(path))
    assert ([found[f"B{row}"] for row in (1, 2, 3, 4)], found["C1"]) == (column, count * (count + 1) / 2)


def test_copies_that_a_file_stores_by_reference_are_calculated_and_other_parts_are_kept(tmp_path):
    workbook(A7="=A$1+A2", B7="=COPY", C7="=COPY").save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as shared:
        for part in plain.namelist():
            content = plain.read(part).replace(b"<f>COPY</f>", b'<f t="shared" si="0"/>')
            shared.writestr(part, content.replace(b"<f>A$1", b'<f t="shared" si="0" ref="A7:C7">A$1'))
        shared.writestr("xl/vbaProject.bin", b"macros")
    found, _ = read(path, recalc(path))
    assert [found[cell] for cell in ("A7", "B7", "C7")] == [102, 204, 306]
    with zipfile.ZipFile(path) as saved:
        assert saved.read("xl/vbaProject.bin") == b"macros"


def test_false_circles_have_their_values(tmp_path):
    cells = {"E1": "=IF(A1=1,5,E2)", "E2": "=IF(A1=1,E1,4)", "E3": "=ROWS(E$1:E3)", "E4": "=INDEX(E:E,3)+1"}
    found, summary = calculated(workbook(**cells, E5="=SUM(OFFSET(E5,-2,0,2))"), tmp_path)
    assert [found[f"E{row}"] for row in range(1, 6)] == [5, 5, 3, 4, 7]
    assert "Unknown" not in summary


@pytest.mark.parametrize(
    "cells",
    [
        {"E1": '=100+INDIRECT("E1")/2'},
        {"E1": "=100+OFFSET(E1,1,0)", "E2": '=IFERROR(INDIRECT("E1")/2,0)'},
        {"E1": "=193+SUMIF(A1:B5,7,D1:D2)+SUMPRODUCT(SUMIF(A1:B5,5,OFFSET(A2:A3,,{0,3})))"},
    ],
)
def test_a_circle_through_a_calculated_reference_is_solved(tmp_path, cells):
    assert calculated(workbook(**cells), tmp_path)[0]["E1"] == pytest.approx(200)


def test_a_circle_is_solved_even_where_it_hides_its_errors(tmp_path):
    found, summary = calculated(workbook(E1="=IFERROR(100+E2,0)", E2="=IFERROR(E1/2,0)"), tmp_path)
    assert (found["E1"], named(summary, "solved by iteration")) == (pytest.approx(200), {"E1", "E2"})


def test_values_stored_from_another_workbook_are_read(tmp_path):
    book = workbook(E1="=[1]Prices!A1*2")
    rows = [ExternalRow(r=1, cell=[ExternalCell(r="A1", v="21")])]
    stored = ExternalBook(
        sheetNames=ExternalSheetNames(["Prices"]),
        definedNames=(),
        sheetDataSet=ExternalSheetDataSet([ExternalSheetData(0, row=rows)]),
        id="rId1",
    )
    link = ExternalLink(stored)
    link.file_link = Relationship(type="externalLinkPath", Target="prices.xlsx", TargetMode="External", Id="rId1")
    book._external_links.append(link)
    assert calculated(book, tmp_path)[0]["E1"] == 42


def test_a_subtotal_skips_other_subtotals(tmp_path):
    found, _ = calculated(workbook(E1=1, E2="=SUBTOTAL(9,E1)", E3=2, E4="=SUBTOTAL(9,E1:E3)"), tmp_path)
    assert found["E4"] == 3


def test_the_settings_of_a_workbook_apply(tmp_path):
    book = workbook(E1="=SUBTOTAL(109,B1:B2)", E2="=YEAR(1)", E3="=G1+1", G1=datetime(1904, 1, 3), E4='=" a "')
    book.active.row_dimensions[2].hidden = True
    book.epoch, book.iso_dates, book.calculation.calcMode = MAC_EPOCH, True, "manual"
    found, _ = calculated(book, tmp_path)
    assert [found[cell] for cell in ("E1", "E2", "E3", "E4")] == [2, 1904, 3, " a "]


def test_a_prompt_has_every_cell_of_an_array_that_stores_placeholders(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_array_formula("A1:B1", "{={1,2}*3}")
        sheet.write_array_formula("A2:B2", "{=NOSUCH()}")
    lines = render.render(path)[0].lines
    assert lines == ["A1:3{={1,2}*3 as an array over A1:B1}|6", "A2:?{=NOSUCH() as an array over A2:B2}|?"]


def test_a_data_table_is_calculated(tmp_path):
    table = DataTableFormula("F2:F3", r1="A1")
    found, _ = calculated(workbook(F1="=SUM(Uplift)", E2=10, E3=20, F2=table, G1="=SUM(F2:F3)"), tmp_path)
    assert [found[cell] for cell in ("F1", "F2", "F3", "G1")] == [6, 15, 25, 40]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("=IFERROR(NOSUCH(1),0)", "NOSUCH is not supported"),
        ('=IFERROR(_xlfn.WEBSERVICE("x"),0)', "WEBSERVICE is not supported"),
        ('=CELL("filename",A1)', "CELL is not supported"),
        ("=IFERROR([1]Prices!A1,0)", "another workbook"),
        ("=SUM(1,", "cannot be parsed"),
        ("=1+*2", "not understood"),
        ("=Sales[Absent]", "names no column"),
        ("=Loop", "refers to itself"),
        ("=E1+1", "does not settle"),
        ("=1-E1", "does not settle"),
        (ArrayFormula("E1:E2", "=NOSUCH(A1:A2)"), "NOSUCH is not supported"),
    ],
)
def test_an_unknown_result_and_its_dependents_are_named_and_the_rest_is_calculated(tmp_path, formula, reason):
    dependents = {"F1": "=IFERROR(E1,0)", "F2": "=F1>5", "F3": "=COUNT(E:E)", "F4": '=IFERROR(INDIRECT("E"&1),0)'}
    found, summary = calculated(workbook(E1=formula, **dependents, G1="=A2+1"), tmp_path)
    assert {found[cell] for cell in ("E1", *dependents)} == {"#NAME?"}
    assert "E1" in named(summary, reason)
    assert named(summary, "Unknown") - {"E2"} == {"E1", *dependents}
    assert found["G1"] == 102


@pytest.mark.parametrize(
    ("formula", "caveat"),
    [
        ("=TODAY()", "date or by chance"),
        ("=RANDBETWEEN(1,1000000)", "date or by chance"),
        ("=IFERROR(VALUE(H1),0)", "US regional settings"),
        ("=E1/2+1", "solved by iteration"),
        ("=INDEX(_xlfn._xlws.SORT(_xlfn.UNIQUE(B1:B4)),1)", "sorted last"),
    ],
)
def test_a_result_that_excel_may_show_otherwise_is_noted_and_unknown_if_strict(tmp_path, formula, caveat):
    book = workbook(E1=formula, F1="=IFERROR(E1+1,0)", G1="=ROWS(G1:G2)", H1="15/08/2004")
    found, summary = calculated(book, tmp_path)
    assert (found["F1"], named(summary, caveat)) == (pytest.approx(found["E1"] + 1), {"E1", "F1"})
    found, _ = calculated(book, tmp_path, strict=True)
    assert [found[cell] for cell in ("E1", "F1", "G1")] == ["#NAME?", "#NAME?", 2]


def test_any_text_is_parsed_or_called_uncomputable():
    pieces = [*"(),:!'\"[]{}#@$ +", "A1", "B:B", "1:2", "SUM(", "Sales", "#REF!", "#N/A", "1e3", "é"]
    draw, parsed = random.Random(0), 0
    for _ in range(5000):
        try:
            parse("".join(draw.choices(pieces, k=draw.randint(1, 6))))
        except Uncomputable:
            continue
        parsed += 1
    assert 100 < parsed < 4000


def test_ranges_cover_exactly_their_cells():
    draw = random.Random(0)
    for _ in range(200):
        cells = {Cell("S", draw.randint(1, 4), draw.randint(1, 4)) for _ in range(draw.randint(1, 20))}
        covered = [cell for text in ranges(cells) for cell in Area.parse(text.removeprefix("S!")).cells("S")]
        assert sorted(covered) == sorted(cells)
