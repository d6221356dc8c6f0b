"""Write the scores of ``agents/baseline.py``: ``python tools/make_script_scores.py OFFICIAL VERIFIED``.

The arguments are the folders of two runs of ``pytest --agent=agents/baseline.py -k modeling``, one in each edition.
The verified run needs only the tasks that are split anew. A task without a score in both editions is left out.
"""

import csv
import sys
from pathlib import Path

from pytest_dsbench.store.folder import read_run
from pytest_dsbench.suites.modeling.editions import SCRIPT_SCORES, repairs, verified_identity


def scores_in(folder: str, edition: str | None) -> dict[str, object]:
    run = read_run(Path(folder))
    if run.info.fingerprint.get("modeling.edition") != edition or run.info.suites["modeling"].origin != "benchmark":
        sys.exit(f"{folder} is not a run on the benchmark's data in the edition {edition or 'official'}")
    return {result.task: result.details["raw_score"] for result in run.results if "raw_score" in result.details}


official, split_anew = scores_in(sys.argv[1], None), scores_in(sys.argv[2], verified_identity())
with SCRIPT_SCORES.open("w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["name", "official", "verified"])
    for name in sorted(official):
        verified = split_anew if name in repairs() else official
        if name in verified:
            writer.writerow([name, official[name], verified[name]])
