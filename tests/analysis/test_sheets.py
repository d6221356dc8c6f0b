"""Workbooks as text. The files are made here, by other programs than the one that reads them."""

import random
import re
import struct
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter
from openpyxl.formula.translate import Translator
from openpyxl.utils import column_index_from_string, get_column_letter, rows_from_range

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.suites.analysis.materials import read_materials
from pytest_dsbench.suites.analysis.prompt import Prompt
from pytest_dsbench.suites.analysis.sheets import package, render
from pytest_dsbench.suites.analysis.sheets.grid import Sheet
from pytest_dsbench.suites.analysis.sheets.xlsx import Workbook
from support import DATA

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def text_of(path):
    return "\n".join(line for sheet in render.render(path) for line in (sheet.heading, *sheet.lines))


def padded(path):
    import pandas

    return "\n".join(
        table.to_string(index=False) for table in pandas.read_excel(path, sheet_name=None, engine="calamine").values()
    )


def write_model(path, **options):
    book = xlsxwriter.Workbook(path, options)

    def style(code):
        return book.add_format({"num_format": code})

    inputs = book.add_worksheet("Inputs & notes")
    inputs.merge_range("B2:E2", "Toll road | base case", book.add_format({"bold": True}))
    inputs.write_row("B4", ["Margin", 0.0275], style("0.0%"))
    inputs.write("B5", "Close")
    inputs.write_datetime("C5", date(2017, 3, 31), style(r"[$-409]d\-mmm\-yy;@"))
    inputs.write_datetime("D5", datetime(2017, 3, 31, 8, 43), style("dd/mm/yyyy hh:mm"))
    inputs.write_datetime("E5", time(8, 43, 5), style("h:mm:ss AM/PM"))
    inputs.write_datetime("F5", timedelta(hours=36), style("[h]:mm"))
    inputs.write("B6", 14978914492.25, style('_(* #,##0_);[Red](#,##0);"-"'))
    inputs.write("C6", 45, style('0 "days"'))
    inputs.write("D6", 5, style(r"0\%"))
    inputs.write_row("E6", [0.0123456789, 1 / 3, 1e-9 / 3, True, 0, "two\nlines", "Zürich €"])
    inputs.write_rich_string("B7", "very ", book.add_format({"bold": True}), "rich")
    inputs.write_formula("C7", "=1/0", None, "#DIV/0!")
    inputs.write_array_formula("D7:D7", "{=SUM(B6:C6*2)}", None, 7)
    inputs.write_formula("E7", '=_xlfn.CONCAT("A1","b")', None, "A1b")
    inputs.write("XFD2000", "far corner")
    inputs.write_comment("C4", "Steps up in 2020")
    inputs.insert_textbox("H10", "All figures are nominal")
    debt = book.add_worksheet("Debt")
    debt.hide()
    for column in range(1, 41):
        name, left = get_column_letter(column + 1), get_column_letter(column)
        debt.write_formula(2, column, f"={left}3*(1+Margin)+'Inputs & notes'!$C$6", None, 100 * 1.0275**column)
        for row in range(4, 9):
            debt.write_formula(row, column, "=999" if (row, column) == (8, 5) else f"={name}$3*$A{row + 1}", None, row)
    book.define_name("Margin", "='Inputs & notes'!$C$4")
    book.add_chartsheet("Chart").set_chart(chart := book.add_chart({"type": "line"}))
    chart.add_series({"values": "=Debt!$B$3:$K$3"})
    book.close()
    return path


@pytest.mark.parametrize(("name", "options"), [("model [v2].xlsx", {}), ("MODEL.XLSM", {"date_1904": True})])
def test_a_financial_model_keeps_its_meaning(tmp_path, name, options):
    path = write_model(tmp_path / name, **options)
    lines = text_of(path).split("\n")
    assert lines[:10] == [
        'Sheet "Inputs & notes": rows 2 to 2000, columns up to XFD',
        'B2:"Toll road | base case"',
        "B4:Margin|2.75%",
        "B5:Close|2017-03-31|2017-03-31 08:43|08:43:05|36:00",
        'B6:14978914492.25|45 days|5|0.0123456789|0.333333|3.33333e-10|TRUE|0|"two\\nlines"|Zürich €',
        'B7:very rich|#DIV/0!{=1/0}|7{=SUM(B6:C6*2) as an array over D7}|A1b{=CONCAT("A1","b")}',
        "XFD2000:far corner",
        "Note on C4: Steps up in 2020",
        "Text box: All figures are nominal",
        'Sheet "Debt" (hidden): rows 3 to 9, columns up to AO',
    ]
    assert lines[10].startswith("B3:102.75{B3:AO3=A3*(1+Margin)+'Inputs & notes'!$C$6}|105.575625|")
    assert "|L3:" in lines[10]
    assert lines[11].startswith("B5:4{B5:AO8=B$3*$A5}|4|")
    assert lines[15].startswith("B9:8{B9:E9=B$3*$A9}|8|8|8|8{=999}|8{G9:AO9=G$3*$A9}|8|")
    assert lines[-3:] == [
        'Sheet "Chart": a chart or dialog, not shown',
        "Defined names",
        "Margin='Inputs & notes'!$C$4",
    ]


def read_back(lines):
    """Values and formulas by address, following only what the legend says."""
    values, formulas, row = {}, {}, 0
    for line in lines:
        if re.match(r"[A-Z]+\d+:", line):
            start = column_index_from_string(re.match("[A-Z]+", line)[0])
        else:
            column, row = start, int(row) + 1
        for part in line.split("|"):
            letters, number, value, span, formula = re.fullmatch(
                r"(?:([A-Z]+)(\d+):)?([^{]*)(?:\{([A-Z\d:]*)(=.*)\})?", part
            ).groups()
            if letters:
                column, row = column_index_from_string(letters), number
            address, column = f"{get_column_letter(column)}{row}", column + 1
            if value:
                values[address] = value
            for cells in rows_from_range(span or address) if formula else ():
                formulas |= {cell: Translator(formula, address).translate_formula(cell) for cell in cells}
    return values, formulas


@pytest.mark.parametrize("seed", range(8))
def test_every_cell_and_formula_can_be_read_back(tmp_path, seed):
    chance, book = random.Random(seed), openpyxl.Workbook()
    shapes = ["=A1+$B2*C$3", "=SUM($A1:B1)", '=IF(A1>0,"A1",LOG10(B2))', "=SUM(A:A)", "='Q1 B2'!A1", "=Tax1!$A$1"]
    values, formulas = {}, {}
    for _ in range(40):
        top, left, shape = chance.randint(1, 30), chance.randint(1, 40), chance.choice([None, None, *shapes])
        copied = chance.random() < 0.7
        for row in range(top, top + chance.randint(1, 4)):
            for column in range(left, left + chance.randint(1, 14)):
                cell = book.active.cell(row, column)
                formulas.pop(address := cell.coordinate, None)
                if shape:
                    cell.value = Translator(shape, "A1").translate_formula(address) if copied else shape
                    values[address], formulas[address] = "?", cell.value
                else:
                    cell.value = chance.choice([chance.randint(-9, 10**12), round(chance.random(), 9) + 0.5, "text"])
                    values[address] = f"{cell.value:.15g}" if isinstance(cell.value, float) else str(cell.value)
    book.save(tmp_path / "random.xlsx")
    with package.opened(tmp_path / "random.xlsx") as opened:
        assert read_back(Workbook(opened).sheets()[0].lines) == (values, formulas)


def test_a_long_table_is_whole_and_shorter_than_the_benchmarks_padded_one(tmp_path):
    chance, book = random.Random(2), openpyxl.Workbook()
    book.active.append([f"c{column}" for column in range(12)])
    for row in range(400):
        book.active.append([None if row == 200 and column == 3 else chance.randrange(10**5) for column in range(12)])
    book.save(path := tmp_path / "table.xlsx")
    cells = {cell.coordinate: str(cell.value) for row in book.active for cell in row if cell.value is not None}
    assert read_back(render.render(path)[0].lines) == (cells, {})
    assert len(text_of(path)) < len(padded(path))


def write_package(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content)
    return path


def listing(**targets):
    links = [f'<Relationship Id="{kind}" Type="{LINKS}/{kind}" Target="{target}"/>' for kind, target in targets.items()]
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(links)}</Relationships>'


def write_xml(path, rows):
    sheets = '<sheets><sheet name="S" sheetId="1" r:id="worksheet"/></sheets>'
    parts = {
        "_rels/.rels": listing(officeDocument="xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}">{sheets}</workbook>',
        "xl/_rels/workbook.xml.rels": listing(worksheet="/xl/s.xml"),
        "xl/s.xml": f'<worksheet xmlns="{MAIN}"><sheetData>{rows}</sheetData></worksheet>',
    }
    return write_package(path, parts)


def test_what_excel_and_other_writers_store_differently(tmp_path):
    copy = '<f t="shared" si="0"/>'
    rows = (
        '<row r="2"><c r="B2"><f t="shared" si="0" ref="B2:E2">A2*2</f><v>2</v></c>'
        f'<c r="C2">{copy}<v>4</v></c><c r="D2"><v>5</v></c><c r="E2">{copy}<v>10</v></c></row>'
        '<row><c t="inlineStr"><is><t>no address</t></is></c><c s="3"/><c t="d"><v>2020-02-29T00:00:00</v></c>'
        '<c t="str"><f>""</f><v></v></c><c><f t="dataTable" ref="E3:F4" r1="A1"/><v>1</v></c></row>'
    )
    assert render.render(write_xml(tmp_path / "excel.xlsx", rows))[0].lines == [
        "B2:2{B2:C2=A2*2}|4|5|10{=D2*2}",
        'A3:no address||2020-02-29|""{=""}|1{=TABLE(A1) as a data table over E3:F4}',
    ]


def record(kind, body=b""):
    return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(body)]) + body


def wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def write_binary(path, cells):
    """``cells`` are a row, a column, a style and a value. The styles are plain, two percentages and a date."""
    sheet = record(129) + record(148, struct.pack("<4I", 0, 9, 0, 9)) + record(145)
    for row, column, style, value in cells:
        sheet += record(0, struct.pack("<I", row) + bytes(13))
        kind, body = (6, wide(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        sheet += record(kind, struct.pack("<II", column, style) + body)
    styles = record(615, struct.pack("<I", 1)) + record(44, struct.pack("<H", 164) + wide("0.000%")) + record(616)
    styles += record(626, struct.pack("<I", 1)) + record(47, struct.pack("<HH", 65535, 9) + bytes(12)) + record(627)
    styles += record(617, struct.pack("<I", 4))
    styles += b"".join(record(47, struct.pack("<HH", 0, code) + bytes(12)) for code in (0, 10, 164, 14)) + record(618)
    entry = record(156, struct.pack("<II", 1, 1) + wide("worksheet") + wide("Operations"))
    parts = {
        "_rels/.rels": listing(officeDocument="xl/workbook.bin"),
        "xl/workbook.bin": record(131) + record(143) + entry + record(144) + record(157, bytes(26)) + record(132),
        "xl/_rels/workbook.bin.rels": listing(worksheet="worksheets/sheet1.bin", styles="styles.bin"),
        "xl/worksheets/sheet1.bin": sheet + record(146) + record(130),
        "xl/styles.bin": record(278) + styles + record(279),
    }
    return write_package(path, parts)


def test_a_binary_workbook_keeps_addresses_dates_and_percentages(tmp_path):
    cells = [(2, 1, 0, "IRR"), (2, 2, 1, 0.09424), (2, 4, 2, 0.5), (4, 2, 3, 47483), (4, 3, 0, 18217)]
    assert text_of(write_binary(tmp_path / "funding.xlsb", cells)).split("\n") == [
        'Sheet "Operations" (hidden), values only: rows 3 to 5, columns up to E',
        "B3:IRR|9.424%||50%",
        "C5:2029-12-31|18217",
    ]


@pytest.mark.parametrize(
    "content",
    [
        'Town,Rate\nZürich,"1,5"\nBern,2\n'.encode(),
        '\ufeffTown,Rate\r\nZürich,"1,5"\r\nBern,2'.encode(),
        "Town;Rate\rZürich;1,5\rBern;2\r;\r".encode(),
        "sep=;\nTown; Rate \nZürich;1,5\nBern;2\n".encode(),
        "Town\tRate\nZürich\t1,5\nBern\t2\n".encode("utf-16"),
    ],
)
def test_csv_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "rates.CSV").write_bytes(content)
    assert render.render(tmp_path / "rates.CSV")[0].lines == ["A1:Town|Rate", "A2:Zürich|1,5", "A3:Bern|2"]


JOBS = 'job\tnote\n1\t"rush job\n2\tplain\n3\t{}\n4\tlast\n'


def test_a_quoted_cell_may_span_lines(tmp_path):
    (tmp_path / "a.csv").write_text('job,note,size\n1,"rush,\n""now""",3" bore\n2,"a" b,4\n')
    assert render.render(tmp_path / "a.csv")[0].lines[1:] == ['A2:1|"rush,\\n\\"now\\""|3" bore', "A3:2|a b|4"]


def edit(path, changes, rename=str):
    """``None`` removes a part."""
    with zipfile.ZipFile(path) as zipped:
        parts = {name: zipped.read(name) for name in zipped.namelist()}
    parts |= {name: change and change(parts[name]) for name, change in changes.items()}
    return write_package(path, {rename(name): content for name, content in parts.items() if content is not None})


@pytest.mark.parametrize(
    ("targets", "rename"),
    [
        (lambda xml: xml, str.upper),
        (lambda xml: xml, lambda name: name.replace("/", "\\")),
        (lambda xml: xml.replace(b"sheet1", b"my%20sheet"), lambda name: name.replace("s/sheet1", "s/my sheet")),
        (lambda xml: xml.replace(b'Target="', b'Target="/XL/'), str),
    ],
)
def test_parts_are_found_however_their_names_are_spelled(tmp_path, targets, rename):
    expected = text_of(path := write_model(tmp_path / "a.xlsx"))
    assert text_of(edit(path, {"xl/_rels/workbook.xml.rels": targets}, rename)) == expected


@pytest.mark.parametrize("part", ["xl/styles.xml", "xl/comments1.xml", "xl/drawings/drawing1.xml"])
def test_a_lesser_part_that_is_missing_is_named(tmp_path, part):
    path = edit(write_model(tmp_path / "a.xlsx"), {part: None})
    assert text_of(path).endswith(f"Parts that the file refers to but lacks\n{part}")
    assert read_materials([path], "").details == {"workbook_parts_missing": f"{part} of a.xlsx"}


def write_huge(path):
    with path.open("wb") as file:
        file.truncate(package.MAX_FILE_BYTES + 1)


def write_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped, zipped.open("x", "w") as part:
        for _ in range((package.MAX_UNPACKED_BYTES >> 20) + 1):
            part.write(bytes(1 << 20))


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.xlsx", lambda path: path.write_bytes(b""), "corrupt"),
        ("a.xlsx", lambda path: path.write_bytes(write_model(path).read_bytes()[:3000]), "corrupt"),
        ("a.xlsx", lambda path: write_package(path, {"word/document.xml": "<a/>"}), "not a workbook"),
        ("a.xlsx", lambda path: write_xml(path, "<row><c><v>1</v></row>"), "corrupt"),
        ("a.xlsx", lambda path: write_xml(path, '<row><c t="s"><v>7</v></c></row>'), "corrupt"),
        ("a.xlsx", lambda path: path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600)), "encrypted"),
        ("a.xlsx", write_huge, "larger than the limit of 100 MB"),
        ("a.xlsx", write_bomb, "too large"),
        ("a.xlsb", lambda path: write_package(path, {"xl/workbook.bin": b"\x9c\x01\x7f"}), "corrupt"),
        ("a.xlsb", lambda path: write_binary(path, [(0, 0, 0, 1), (10**6, 16000, 0, 1)]), "too large"),
        ("a.xlsx", lambda path: edit(write_model(path), {"xl/worksheets/sheet2.xml": None}), "sheet 'Debt' is missing"),
        ("a.xlsx", lambda path: edit(write_model(path), {"xl/_rels/workbook.xml.rels": None}), "is missing"),
        ("a.tsv", lambda path: path.write_text(JOBS.format('3" bore')), ":2: .*a quote joins 3 lines"),
        ("a.tsv", lambda path: path.write_text(JOBS.format('bore of 3"')), ":2: .*a quote joins 3 lines"),
        ("a.csv", lambda path: path.write_bytes(b"PK\x03\x04\0\0"), "not a CSV"),
        ("a.csv", lambda path: path.write_text('a,b\n1,"never closed\n2,3\n'), "not valid CSV"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        render.render(tmp_path / name)


def test_damage_anywhere_is_a_data_error(tmp_path):
    chance = random.Random(1)
    books = [write_model(tmp_path / "a.xlsx"), write_binary(tmp_path / "a.xlsb", [(0, 0, 1, 1), (1, 1, 0, "x")])]
    refused = 0
    for path in books:
        with zipfile.ZipFile(path) as zipped:
            parts = {name: zipped.read(name) for name in zipped.namelist()}
        for _ in range(60):
            content = bytearray(parts[name := chance.choice(list(parts))])
            content[chance.randrange(len(content))] = chance.randrange(256)
            try:
                render.render(write_package(path, {**parts, name: bytes(content)}))
            except DataError:
                refused += 1
    assert refused > 20


def test_a_workbook_is_rendered_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path / "cache"))
    path = write_xml(tmp_path / "a.xlsx", "<row><c><v>1</v></c></row>")
    first = render.cached(path, 1)
    (entry,) = (tmp_path / "cache").glob("*/*.json")
    entry.write_text(entry.read_text().replace("A1:1", "from the cache"))
    assert render.cached(path, 1)[0].lines == ["from the cache"]
    entry.write_text('[["cut sh')
    assert render.cached(path, 1) == first
    assert render.cached(write_xml(path, "<row><c><v>2</v></c></row>"), 1)[0].lines == ["A1:2"]
    monkeypatch.setenv("DSBENCH_CACHE", str(path / "cannot be a folder"))
    assert render.cached(path, 1)[0].lines == ["A1:2"]


@pytest.mark.shared
def test_the_real_workbook_is_whole_and_shorter_than_the_benchmarks_tables():
    (path,) = (DATA / "data_analysis/data/00000032").glob("*.xlsx")
    book = openpyxl.load_workbook(path)
    text = text_of(path)
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)]
    shown = {" ".join(re.sub(r"^A\d+:", "", line).strip('"').split()) for line in text.split("\n")}
    assert len(cells) >= 8760
    assert [cell.value for cell in cells if " ".join(cell.value.split()) not in shown] == []
    assert len(text) < len(padded(path))


def prompt(question):
    sheets = [Sheet(name, [f"A{n}:{name} {n}" for n in range(rows)]) for name, rows in (("big", 3000), ("small", 9))]
    sheets.append(Sheet("middling", [f"A{n}:{n}" for n in range(400)]))
    return Prompt({"a.xlsx": sheets}, "", "Background. " * 40, question, longest_question=300)


def test_the_largest_sheet_is_shortened_first_and_alike_for_all_questions():
    short, long = prompt("Why?").fit(12_000), prompt("Why? " * 60).fit(12_000)
    assert short.partition("# Question")[0] == long.partition("# Question")[0]
    assert short.count("[shortened: ") == 1
    assert all(row in short for row in ("A0:big 0", "A2999:big 2999", "A8:small 8", "A200:200"))
    left_out = int(re.search(r"([\d,]+) rows are left out", short)[1].replace(",", ""))
    assert left_out + short.count(":big ") == 3000
    assert 11_500 < len(long) <= 12_000
    assert "shortened" not in prompt("Why?").fit()
    assert prompt("Why?").losses() == {}
    losses = prompt("Why?").losses(12_000)
    assert (losses["prompt_rows_lost"], losses["prompt_rows"]) == (left_out, 3409)


def test_the_question_is_never_cut():
    question = "Why? " * 60
    for limit in (0, *range(500, 3000, 37), *range(3000, 50_000, 997)):
        text = prompt(question).fit(limit)
        assert text.endswith(question)
        assert len(text) <= max(limit, 500)
        assert text == prompt(question).fit() or "left out" in text
        assert bool(prompt(question).losses(limit)) == (text != prompt(question).fit())
