"""The analysis challenge that ``dsbench new`` writes."""

import json
from pathlib import Path

from pytest_dsbench.extend import json_objects, read_text, write_whole

_FIRST_ID = 101
_FILES = {
    "introduction.txt": "budget.csv has what each team planned to spend last year and what it spent, in dollars.\n",
    "question1.txt": "Which team went furthest over its plan, in dollars?\n\nA. Design\nB. Sales\nC. Support\n",
    "question2.txt": "By what percentage did total spending exceed the total plan? Give two decimals.\n",
    "budget.csv": "team,planned,spent\nDesign,20000,24000\nSales,45000,52000\nSupport,15000,14000\n",
}


def write_example(suite_folder: Path, name: str | None) -> Path:
    """Adds an entry to ``data.json``, with the next free id."""
    index, data = suite_folder / "data.json", suite_folder / "data"
    earlier = read_text(index).strip() if index.exists() else ""
    array = [record for _, record in json_objects(index)] if earlier.startswith("[") else None
    taken = [int(path.name) for path in data.glob("*") if path.name.isdecimal()]
    folder = data / f"{max([_FIRST_ID - 1, *taken]) + 1:08d}"
    folder.mkdir(parents=True)
    for file, text in _FILES.items():
        (folder / file).write_text(text)
    record = {"id": folder.name, "name": name or "budget", "questions": ["question1", "question2"]}
    record |= {"answers": ["B", "12.50%"], "files": ["budget.csv"]}
    if array is None:
        listing = f"{earlier}\n{json.dumps(record)}".lstrip()
    else:
        listing = json.dumps([*array, record], indent=2, ensure_ascii=False)
    write_whole(index, f"{listing}\n".encode())
    return folder
