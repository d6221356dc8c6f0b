"""Write the markers of DS-1000's weak problems: ``python tools/make_index_audit.py EDITION USUAL STRICT``.

The last two are the files of ``dsbench audit ds1000 --edition=EDITION --json=FILE``, without and with
``--tests=strict``. For the verified edition they are the same.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from pytest_dsbench.suites.ds1000.problems import OFFICIAL_FOLDER, VERIFIED_FOLDER

folder = {"official": OFFICIAL_FOLDER, "verified": VERIFIED_FOLDER}[sys.argv[1]]
usual, strict = (json.loads(Path(name).read_text()) for name in sys.argv[2:])
marked = defaultdict(list)
for task in sorted(usual, key=lambda task: task[-3:]):
    marks = [finding for finding in usual[task] if finding != "accepts_memorised"]
    if usual[task]:
        marks.append("weak")
    if strict[task]:
        marks.append("weak_under_strict")
    for mark in marks:
        marked[mark].append(str(int(task[-3:])))
index = {mark: " ".join(marked[mark]) for mark in sorted(marked)}
(folder / "audit.json").write_text(json.dumps(index, indent=1) + "\n")
