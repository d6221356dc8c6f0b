"""The JSON files that users write: every usual layout is read, and no key is ignored."""

import json
import random

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import DataError
from pytest_dsbench.store.data import STARTER, json_objects
from pytest_dsbench.suites.analysis.challenges import read_questions
from pytest_dsbench.suites.analysis.example import write_example

LAYOUTS = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "indented": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "an array": json.dumps,
    "an indented array": lambda records: json.dumps(records, indent="\t", ensure_ascii=False),
    "joined files": lambda records: "".join(f"\ufeff{json.dumps(record)}\r\n\r\n" for record in records),
}
CHALLENGE = {"id": "00000090", "questions": ["question1"], "answers": ["A"]}
PROBLEM = next(json_objects(STARTER / "ds1000/ds1000.jsonl"))[1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_objects(tmp_path, layout):
    chance = random.Random(0)
    values = ["}\n{", "[", "Тверь\u2028", 1.5, None, [{"a": []}], {}]
    for _ in range(30):
        records = [{key: chance.choice(values) for key in "abc"} for _ in range(chance.randrange(4))]
        (tmp_path / "a.json").write_bytes(LAYOUTS[layout](records).encode())
        found = dict(json_objects(tmp_path / "a.json"))
        assert list(found.values()) == records


@pytest.mark.parametrize("layout", LAYOUTS)
def test_challenges_are_read_and_added_in_every_layout(tmp_path, layout):
    (tmp_path / "data.json").write_text(LAYOUTS[layout]([CHALLENGE]))
    write_example(tmp_path, None)
    assert list(read_questions(tmp_path)) == ["c90-q01", "c101-q01", "c101-q02"]
    if "array" in layout:
        assert len(json.loads((tmp_path / "data.json").read_text())) == 2


def test_a_replay_file_may_be_one_array(tmp_path):
    answers = [{"task": "c90-q01", "answer": "C"}, {"task": "c90-q02", "answer": "C"}]
    (tmp_path / "a.json").write_text(json.dumps(answers, indent=2))
    with Bench(data="starter", agent=f"replay:{tmp_path / 'a.json'}") as bench:
        assert [bench.run(answer["task"]).reward for answer in answers] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1\n}\n\n{\n"a": 1,\n"b" 2}', "a.json:5: not valid JSON .* at line 7, column 5"),
        ('{"a": 1\n{"a": 2}', "a.json:1: not valid JSON"),
        ('[{"a": 1}, "b"]', "a.json:1, item 2: this must be a JSON object, not a str"),
        ('{"answers": [1], "answers": [2]}', "a.json:1: .*answers is given twice"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(DataError, match=message):
        list(json_objects(tmp_path / "a.json"))


@pytest.mark.parametrize(
    ("file", "record", "message"),
    [
        ("data_analysis/data.json", CHALLENGE | {"tolerance": 0.01}, "no key tolerance. The keys are id, name"),
        ("data_analysis/data.json", CHALLENGE | {"file": ["a.csv"]}, "no key file. Did you mean files"),
        ("data_modeling/data.json", {"name": "titanic", "metric": "f1"}, "no key metric"),
        ("ds1000/ds1000.jsonl", PROBLEM | {"packages": ["polars"]}, "no key packages"),
        ("ds1000/ds1000.jsonl", PROBLEM | {"metadata": PROBLEM["metadata"] | {"tag": "a"}}, "metadata: .* no key tag"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(tmp_path, file, record, message):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(json.dumps(record))
    with pytest.raises(DataError, match=f"{file}:1: .*{message}"), Bench(data=tmp_path) as bench:
        bench.tasks()
