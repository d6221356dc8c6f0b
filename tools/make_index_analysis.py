"""Write the analysis suite's index from a data folder: ``python tools/make_index_analysis.py DIR``.

The index lets pytest collect without a download. It holds no gold answer and no question text.
"""

import json
import sys
from itertools import groupby
from pathlib import Path

from pytest_dsbench.suites.analysis import challenges

WITHOUT_WORKBOOK = {2, 3, 14, 26, 31, 36, 37, 39, 41, 42}
WITH_IMAGE = {4, 9, 13, 31, 35}

questions = list(challenges.read_questions(Path(sys.argv[1]) / challenges.FOLDER).values())
digests = challenges.text_digests(questions)
lines = []
for challenge, group in groupby(questions, lambda question: question.challenge):
    own, number = list(group), int(challenge.id)
    needs = {"workbook": number not in WITHOUT_WORKBOOK, "image": number in WITH_IMAGE}
    entry = {
        "title": challenge.title,
        "year": challenge.year,
        "needs": [kind for kind, needed in needs.items() if needed],
        "texts": digests[challenge.label],
        "questions": [question.number for question in own],
        "free": [question.number for question in own if question.kind == "free"],
    }
    lines.append(f'"{challenge.id}": {json.dumps(entry)}')
body = ",\n".join(lines)
index = f'{{"digest": "{challenges.answers_digest(questions)}", "challenges": {{\n{body}\n}}}}\n'
Path(challenges.__file__).with_name("index.json").write_text(index)
