"""What a person sees in a sheet: words in number formats, pictures and fills."""

import io
import struct
import zlib
from datetime import date

import openpyxl
import pytest
import xlsxwriter
from openpyxl.styles import PatternFill
from openpyxl.styles.colors import Color

from pytest_dsbench.suites.analysis.challenges import read_questions
from pytest_dsbench.suites.analysis.inputs import given_files
from pytest_dsbench.suites.analysis.materials import MAX_PICTURES, read_materials
from pytest_dsbench.suites.analysis.sheets.fills import speaks_of_fills
from pytest_dsbench.suites.analysis.sheets.render import render
from support import DATA

FORMATS = [
    ('"CY Q"0', 1, "CY Q1"),
    ('0.000\\ "USD"', 0.75125, "0.75125 USD"),
    ('0.0"x"', -1.25, "-1.25x"),
    ('0.0% "p.a."', 0.05, "5% p.a."),
    ('General" km"', 12.5, "12.5 km"),
    ('[$€-407]#,##0;\\([$€-407]#,##0\\);"-"', -1200, "€-1200"),
    ('[$€-407]#,##0;\\([$€-407]#,##0\\);"-"', 0, "0"),
    ('#,##0.0,,"m"', 2_500_000, "2.5m (2500000)"),
    ('"Yes";;"No"', 1, "Yes (1)"),
    ('"Yes";;"No"', 0, "No (0)"),
    ('[=1]"On";[=2]"Off";0', 2, "Off (2)"),
    ('[=1]"On";[=2]"Off";0', 3, "3"),
    ('0" a|b; c"', 3, '"3 a|b; c"'),
    ("[Red]#,##0_);\\(#,##0\\);\\-", -5, "-5"),
    ("0.00E+00", 1500, "1500"),
    ("mmmm", date(2015, 4, 30), "April (2015-04-30)"),
    ("ddd d", date(2015, 4, 30), "Thu 30 (2015-04-30)"),
    ('"FY"yy', date(2015, 4, 30), "FY15 (2015-04-30)"),
    ("[$-C09]dd\\-mmm\\-yy;@", date(2015, 4, 30), "2015-04-30"),
]


def test_words_in_a_number_format_are_shown_and_no_precision_is_lost(tmp_path):
    book = openpyxl.Workbook()
    for row, (code, value, _) in enumerate(FORMATS, 1):
        book.active.cell(row, 1, value).number_format = code
    book.save(tmp_path / "a.xlsx")
    assert [line.partition(":")[2] for line in render(tmp_path / "a.xlsx")[0].lines] == [row[2] for row in FORMATS]


def png(shade):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes([0, shade]))) + chunk(b"IEND", b"")


def test_embedded_pictures_are_attached_once_and_those_left_out_are_named(tmp_path):
    book = xlsxwriter.Workbook(path := tmp_path / "site.xlsx")
    sheet = book.add_worksheet()
    gif = b"GIF89a\x01\0\x01\0\0\0\0;" + bytes(60)
    for row, data in enumerate([png(0), png(0), gif, *map(png, range(1, MAX_PICTURES + 1))]):
        sheet.insert_image(row, 1, "picture", {"image_data": io.BytesIO(data)})
    book.close()
    materials = read_materials([path], "")
    assert materials.books["site.xlsx"][0].lines[:2] == ["Picture at B1: image1.png", "Picture at B2: image1.png"]
    assert [image.data for image in materials.images] == list(map(png, range(MAX_PICTURES)))
    assert (materials.images[0].name, materials.images[0].media_type) == ("site-image1.png", "image/png")
    assert materials.details == {"pictures_left_out": "site-image2.gif, site-image22.png"}


def test_fills_are_shown_where_the_texts_speak_of_them(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["A1"] = "Inputs"
    fills = {
        "D3:E22": "FFFF00",
        "F25:F25": Color(indexed=11),
        "G3:G4": Color(theme=4, tint=0.8),
        "H3:H3": Color(theme=0, tint=-0.5),
        "I3:I3": Color(theme=0),
        "D24:D24": "FFFF00",
    }
    for area, colour in fills.items():
        for cell in (cell for row in sheet[area] for cell in row):
            cell.fill = PatternFill("solid", fgColor=colour)
    sheet.column_dimensions["K"].fill = sheet.row_dimensions[30].fill = PatternFill("solid", fgColor="FF0000")
    book.save(path := tmp_path / "a.xlsx")
    assert read_materials([path], "Add up the yellow cells.").books["a.xlsx"][0].lines[1:] == [
        "Filled red (#FF0000): K:K 30:30",
        "Filled yellow (#FFFF00): D3:E22 D24",
        "Filled light blue (#DCE6F2): G3:G4",
        "Filled grey (#808080): H3",
        "Filled green (#00FF00): F25",
    ]
    assert read_materials([path], "Take the Yellow line.").books["a.xlsx"][0].lines == ["A1:Inputs"]


def test_which_texts_speak_of_fills():
    speak = ["the green\ncell at F25", "Inputs are shaded.", "rows marked in red", "cells that are light blue"]
    silent = ["flights from Blue City", "The parties are Red and Green.", "Each city is named after a colour."]
    assert [text for text in speak + silent if speaks_of_fills(text)] == speak


@pytest.mark.shared
def test_the_real_sheets_show_their_words_but_not_their_logos():
    challenges = {q.challenge.label: q.challenge for q in read_questions(DATA / "data_analysis").values()}
    for label, words, images in (("c35", "CY Q1|CY Q2", ["image.jpg"]), ("c25", "April (", [])):
        materials = read_materials(given_files(challenges[label]), "")
        assert any(words in line for sheets in materials.books.values() for sheet in sheets for line in sheet.lines)
        assert [image.name for image in materials.images] == images
