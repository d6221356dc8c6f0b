"""Write a suite's lock files from its ``requirements.in``: ``python tools/lock.py suites/ds1000``.

A comment such as ``# layer torch: torch nvidia-*`` moves the matching packages to a lock of their own,
and ``# omit: triton`` drops them. The rest goes to ``base.txt``.
"""

import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from uv import find_uv_bin

folder = Path(__file__).parents[1] / "pytest_dsbench" / sys.argv[1] / "locks"
source = folder / "requirements.in"
options = "--universal --python-version 3.11 --generate-hashes --only-binary :all: --no-header --no-annotate"
resolved = subprocess.check_output([find_uv_bin(), "pip", "compile", "-q", *options.split(), source], text=True)

rules = re.findall(r"^# (?:layer )?(\w+): (.+)$", source.read_text(), re.MULTILINE)
layers: dict[str, list[str]] = {}
for entry in re.split(r"\n(?=\w)", resolved.strip()):
    package = entry.partition("==")[0]
    homes = (name for name, patterns in rules if any(fnmatch(package, p) for p in patterns.split()))
    layers.setdefault(next(homes, "base"), []).append(entry)
layers.pop("omit", None)
for name, entries in layers.items():
    (folder / f"{name}.txt").write_text("\n".join(entries) + "\n")
