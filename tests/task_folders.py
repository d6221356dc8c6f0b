"""Writes folders of the tasks suite, and five everyday tasks with a right, a partly right and a wrong agent each."""

import sqlite3
import textwrap
from contextlib import closing


def write_task(data, name, files):
    folder = data / "tasks" / name
    for path, content in {"prompt.md": f"Do {name}.", **files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def python(code):
    return f"python - <<'END'\n{textwrap.dedent(code)}\nEND"


def query(sql):
    return python(f"import sqlite3; print(sqlite3.connect('input/shop.db').execute({sql!r}).fetchone()[0])")


def forecast(level):
    return f"printf 'week,sales\\n5,{level}\\n6,{level + 10}\\n' >output/forecast.csv"


def chart(title, color):
    return python(f"""
        from matplotlib.figure import Figure
        figure = Figure(figsize=(3, 2))
        figure.subplots().bar(["north", "south"], [3, 5], color={color!r})
        figure.savefig("output/chart.png", metadata={{"Title": {title!r}}})
    """)


def workbook(formula):
    return python(f"""
        import openpyxl
        book = openpyxl.load_workbook("input/costs.xlsx")
        book.active["B3"] = {formula!r}
        book.save("output/costs.xlsx")
    """)


def memo(text):
    return f"echo {text!r} >output/memo.md"


PLAYS = {
    "question": [query("select avg(total) from orders"), "echo 21.9", query("select max(total) from orders")],
    "forecast": [forecast(140), forecast(125), forecast(10)],
    "memo": [memo("Sales rose. One order is doubled."), memo("Sales rose."), memo("No idea.")],
    "chart": [chart("Sales", "red"), chart("", "red"), "echo 'no picture' >output/chart.png"],
    "workbook": [workbook("=SUM(B1:B2)"), workbook(12), workbook("none")],
}
"""Commands. What one prints is the answer."""

FORECAST = """\
    import polars as pl

    def grade(output, private):
        both = pl.read_csv(private / "future.csv").join(pl.read_csv(output / "forecast.csv"), on="week", how="left")
        error = (both["sales"] - both["sales_right"].fill_null(0)).abs().mean()
        return max(0, 1 - error / 30), f"mean absolute error {error}"
"""
CHART = """\
    from PIL import Image

    def grade(output, judge):
        picture = Image.open(output / "chart.png")
        return {"titled": bool(picture.info.get("Title")), "bars": judge("It is a bar chart.", output / "chart.png")}
"""
WORKBOOK = """\
    import openpyxl
    from recalc import recalc

    def grade(output):
        path = output / "costs.xlsx"
        is_formula = openpyxl.load_workbook(path).active["B3"].data_type == "f"
        recalc(path)
        return {"formula": is_formula, "value": openpyxl.load_workbook(path, data_only=True).active["B3"].value == 12}
"""
RUBRIC = """\
    rubric:
      - {criterion: It says that sales rose., weight: 3, name: finding}
      - It says that one order is doubled.
"""


def write_five(data):
    import openpyxl

    tasks = {
        "question": {"task.yaml": "answer: 21.67\ntolerance: 1%\ntags: [sql]", "input/notes.txt": "Totals are net."},
        "forecast": {"grade.py": FORECAST, "private/future.csv": "week,sales\n5,140\n6,150\n"},
        "memo": {"task.yaml": RUBRIC},
        "chart": {"grade.py": CHART},
        "workbook": {"grade.py": WORKBOOK, "input/notes.txt": "Add the total."},
    }
    for name, files in tasks.items():
        write_task(data, name, {**files, "solution.sh": PLAYS[name][0].encode()})
    with closing(sqlite3.connect(data / "tasks/question/input/shop.db")) as database:
        database.executescript("create table orders(total); insert into orders values (10), (20), (35);")
    book = openpyxl.Workbook()
    book.active.append(["rent", 7])
    book.active.append(["power", 5])
    book.save(data / "tasks/workbook/input/costs.xlsx")


def judge(request):
    """A script for ``ModelServer`` that finds a criterion's last word in the work, and takes any picture for bars."""
    work, _, criterion = request.prompt.partition("<work-")[2].rpartition("Criterion:\n")
    if "bar chart" in criterion:
        return str("data:image/png" in str(request.body))
    return str(criterion.split(".")[0].split()[-1] in work)
