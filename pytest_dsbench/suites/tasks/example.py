"""The tasks that ``dsbench new`` writes."""

from collections.abc import Mapping
from pathlib import Path

_ORDERS = """\
order,region,units,price
1,north,3,19.90
2,South,1,240.00
3,north,12,4.25
3,north,12,4.25
4,east,5,31.10
5,south ,2,18.75
"""
_QUESTION = {
    "prompt.md": "What is the total revenue in input/orders.csv? An order that is listed twice counts once.\n",
    "task.yaml": "answer: 543.70\ntolerance: 0.01\ntags: {topic: sums}\n",
}
_FILES = {
    "prompt.md": (
        "Write the revenue of each region in input/orders.csv to output/revenue.csv, with the columns region and "
        "revenue.\nSpell regions in lower case. An order that is listed twice counts once.\n"
    ),
    "private/revenue.csv": "region,revenue\neast,155.5\nnorth,110.7\nsouth,277.5\n",
    "task.yaml": "tags: {topic: cleaning}\nlimits: {turns: 20}\n",
    "grade.py": """\
import pandas as pd


def grade(output, private):
    got = pd.read_csv(output / "revenue.csv", index_col="region")["revenue"]
    want = pd.read_csv(private / "revenue.csv", index_col="region")["revenue"]
    right = (got.reindex(want.index) - want).abs() < 0.005
    return {
        "regions": sorted(got.index) == sorted(want.index),
        "revenue": right.mean(),
        "message": f"{right.sum()} of {len(want)} regions have the right revenue",
    }
""",
    "solution.py": """\
import pandas as pd

orders = pd.read_csv("input/orders.csv").drop_duplicates("order")
orders["region"] = orders["region"].str.strip().str.lower()
orders["revenue"] = orders["units"] * orders["price"]
orders.groupby("region")["revenue"].sum().to_csv("output/revenue.csv")
""",
}
_MEMO = {
    "prompt.md": "Write output/memo.md: three sentences for the head of sales on what input/orders.csv shows.\n",
    "task.yaml": """\
# Take the _ off this folder's name, and name a judge: --dsbench-judge=MODEL
rubric:
  - {criterion: The memo says that the south has the highest revenue., weight: 2, name: finding}
  - {criterion: The memo points out that one order is listed twice., name: caveat}
""",
    "solution.sh": """\
cat >output/memo.md <<'END'
The south has the highest revenue, 277.50 of 543.70. The east and the north follow.
Order 3 is listed twice, and is counted once here.
END
""",
}


def write_example(root: Path, name: str | None) -> Path:
    """With a name, one task with a ``grade.py``. Without, also a question and, left out of runs, a rubric."""
    folder = _write(root / (name or "revenue-table"), _FILES)
    if name:
        return folder
    for other, files in {"total-revenue": _QUESTION, "_sales-memo": _MEMO}.items():
        if not (root / other).exists():
            _write(root / other, files)
    return root


def _write(folder: Path, files: Mapping[str, str]) -> Path:
    folder.mkdir(parents=True)
    for name, text in {"input/orders.csv": _ORDERS, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder
