"""Fills the cache with DS-1000 and with the tables that fifteen of its problems load."""

import gzip
import json
import os
import re
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import OFFLINE_ADVICE, DataError, HubFile, Progress, building, download, exclusive
from pytest_dsbench.suites.ds1000.problems import indexed_tasks, read_problems

REPOSITORY = "xlangai/DS-1000"
REVISION = "4416080ac5cb80bdf7576aefb8f9a0b4d5426a44"
FILE_NAMES = ("ds1000.jsonl.gz", "ds1000.jsonl")

SEABORN = "seaborn-data"
SKLEARN = "scikit_learn_data"
HOUSING = f"{SKLEARN}/cal_housing_py3.pkz"
SEABORN_URL = "https://raw.githubusercontent.com/mwaskom/seaborn-data/71e2436a092d714350de0fc409ca8a8714e7e78f"
SEABORN_TABLES = {
    "exercise": "d67ff5896d7d262bba3ec0bd7a8db410e56afc96a0436e08dfe53016d5f1e4e6",
    "penguins": "e07636bd8af74260099ea2f8678e2eabbf35def579940cc76f67061ee16c06c1",
    "planets": "a6d10044887e17396974525a366f5fa2e4b34df70f491e64eb9943de0e3d3825",
    "tips": "e54cc4d2ce1bff65d32ca60b3e4b802e06bde1d7e7caf6f796f6bf7370e863b0",
}


def tables_in(code: str) -> list[str]:
    """The files, relative to the suite's folder, that ``code`` would download if they were missing."""
    names = re.findall(r"""load_dataset\(\s*["'](\w+)""", code)
    tables = [f"{SEABORN}/{name}.csv" for name in names if name in SEABORN_TABLES]
    return [*tables, HOUSING] if "fetch_california_housing(" in code else tables


def has_pinned_tables(folder: Path, code: str) -> bool:
    files = [folder / table for table in tables_in(code)]
    return all(sha256(file.read_bytes()).hexdigest() == SEABORN_TABLES.get(file.stem) for file in files)


def fetch_problems(folder: Path, progress: Progress) -> None:
    if folder.exists():
        return
    with exclusive(folder, progress):
        if folder.exists():
            return
        progress(f"downloading {REPOSITORY} at {REVISION[:8]} (once)")
        # Left to itself, `datasets` retries for minutes when there is no hub.
        HubFile(REPOSITORY, REVISION, "README.md").require()
        with building(folder) as draft:
            # In a process of its own: `datasets` takes 200 MB and reads its settings on import.
            done = _python("-m", __name__, draft / FILE_NAMES[0], HF_DATASETS_CACHE=str(draft / "work"))
            if done:
                raise DataError(f"{REPOSITORY} could not be loaded: {done}. {OFFLINE_ADVICE}")
            if read_problems(draft / FILE_NAMES[0]).keys() != {task.id for task in indexed_tasks()}:
                raise DataError(f"{REPOSITORY} at {REVISION} does not hold the 1,000 known problems.")


def fetch_table(folder: Path, name: str, progress: Progress) -> None:
    if name != HOUSING:
        stem = Path(name).stem
        download(f"{SEABORN_URL}/{stem}.csv", SEABORN_TABLES[stem], folder / name, progress)
        return
    with exclusive(folder / SKLEARN, progress):
        if (folder / HOUSING).exists():
            return
        progress("downloading the California housing table")
        with building(folder / SKLEARN) as draft:
            fetch = "from sklearn.datasets import fetch_california_housing as f; f(n_retries=1)"
            if failure := _python("-c", fetch, SCIKIT_LEARN_DATA=str(draft)):
                raise DataError(f"scikit-learn could not download California housing: {failure}")


def _python(*arguments: str | Path, **variables: str) -> str | None:
    """Run Python, and give its last words if it fails."""
    done = subprocess.run(
        [sys.executable, "-P", *arguments], env={**os.environ, **variables}, capture_output=True, text=True
    )
    return (done.stderr.strip().splitlines() or ["it was killed"])[-1] if done.returncode else None


def _asked_wait(error: BaseException | None) -> float | None:
    """The seconds to wait, if the hub answered 429."""
    response = getattr(error, "response", None)
    if response is None or response.status_code != 429:
        return None
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), 600) if seconds.isdecimal() else 30


def _export(target: str) -> None:
    import shutil

    from datasets import load_dataset
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

    def pause(state: RetryCallState) -> float:
        return (state.outcome and _asked_wait(state.outcome.exception())) or 0

    # huggingface_hub waits out a rate limit on files, but not on the listings that `datasets` asks for.
    is_limited = retry_if_exception(lambda error: _asked_wait(error) is not None)
    retrying = Retrying(retry=is_limited, wait=pause, stop=stop_after_attempt(6), reraise=True)
    records = retrying(load_dataset, REPOSITORY, split="test", revision=REVISION)
    with gzip.open(target, "wt", encoding="utf-8") as file:
        for record in records:
            file.write(json.dumps(record) + "\n")
    shutil.rmtree(os.environ["HF_DATASETS_CACHE"], ignore_errors=True)


if __name__ == "__main__":
    _export(sys.argv[1])
