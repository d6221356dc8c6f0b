"""The starter set, with one more coding problem that no answer can be graded on."""

import json
import shutil

from pytest_dsbench.store.data import STARTER

RIGHT = "result = df.groupby('branch')['days'].sum()"
BROKEN = "pandas-900"


def write_data(folder):
    shutil.copytree(STARTER, folder, dirs_exist_ok=True)
    (path,) = folder.glob("ds1000/*.jsonl")
    problem = json.loads(path.read_text().splitlines()[0])
    problem["metadata"] |= {"problem_id": 900, "library_problem_id": 900, "perturbation_origin_id": 900}
    problem["code_context"] += '\n\ndef missing_table():\n    return sns.load_dataset("tips")\n'
    with path.open("a") as file:
        print(json.dumps(problem), file=file)
    return str(folder)
