"""Write the markers of DS-1000's weak problems: ``python tools/make_index_audit.py OFFICIAL STRICT``.

The arguments are the files of ``dsbench audit ds1000 --json=FILE``, without and with ``--tests=strict``.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from pytest_dsbench.suites.ds1000.problems import AUDIT_FILE

official, strict = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
marked = defaultdict(list)
for task in sorted(official, key=lambda task: task[-3:]):
    for mark in (*official[task], *["weak"] * bool(official[task]), *["weak_under_strict"] * bool(strict[task])):
        marked[mark].append(str(int(task[-3:])))
AUDIT_FILE.write_text(json.dumps({mark: " ".join(marked[mark]) for mark in sorted(marked)}, indent=1) + "\n")
