"""The coding task that ``dsbench new`` writes."""

from pathlib import Path

from pytest_dsbench.suites.ds1000.folders import TASKS

_FILES = {
    "prompt.md": """\
`input/orders.csv` has the columns `region`, `units` and `price`. A row whose `units` is blank was cancelled.

Write a function `revenue(orders)`. It takes such a table as a pandas DataFrame, and returns a dict from each region
to its total of `units * price`. Leave out regions whose orders were all cancelled.

Also set `best_region` to the region with the highest revenue in that file.
""",
    "solution.py": """\
import pandas as pd


def revenue(orders):
    sold = orders.dropna(subset="units")
    return (sold["units"] * sold["price"]).groupby(sold["region"]).sum().to_dict()


best_region = pd.Series(revenue(pd.read_csv("input/orders.csv"))).idxmax()
""",
    "test.py": """\
# A parameter of a test is the solution's variable or function of that name. The agent never sees this file.
import pandas as pd


def test_the_file(revenue, best_region):
    assert revenue(pd.read_csv("input/orders.csv")) == {"north": 32.0, "south": 45.0}
    assert best_region == "south"


def test_orders_that_the_agent_has_not_seen(revenue):
    orders = pd.DataFrame({"region": ["east", "west", "east"], "units": [2, None, 1], "price": [1.5, 9.0, 4.0]})
    assert revenue(orders) == {"east": 7.0}
""",
    "task.yaml": """\
packages: [pandas>=2]
tags:
  topic: grouping
  difficulty: easy
""",
    "input/orders.csv": "region,units,price\nnorth,3,4.0\nsouth,10,4.5\nnorth,8,2.5\nislands,,30.0\nsouth,,4.5\n",
}


def write_example(suite_folder: Path, name: str | None) -> Path:
    folder = suite_folder / TASKS / (name or "revenue-by-region")
    folder.mkdir(parents=True)
    (folder / "input").mkdir()
    for file, text in _FILES.items():
        (folder / file).write_text(text)
    return folder
