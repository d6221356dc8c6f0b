"""Loads a Python agent's file, and knows it by its content."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Sequence
from hashlib import sha256
from itertools import permutations
from pathlib import Path

from pytest_dsbench.core.agent import Agent
from pytest_dsbench.core.errors import SettingsError


def refuse_namesakes(agents: Sequence[Path]) -> None:
    """One process has one module of a name, so the second agent would silently run the first one's code."""
    for agent, other in permutations(agents, 2):
        for module in _python_files(agent)[1:] if agent.parent != other.parent else ():
            if (namesake := other.parent / module.relative_to(agent.parent)).exists():
                raise SettingsError(f"{agent} imports {module}, which {namesake} could hide. Rename one of them.")


def python_digest(path: Path) -> str:
    return sha256(b"".join(file.read_bytes() for file in _python_files(path))).hexdigest()[:12]


def _python_files(path: Path) -> list[Path]:
    """The file, and the neighbours that it imports, however indirectly. Of a package, all modules count."""
    files = [path]
    for file in files:
        imports = re.findall(rb"(?m)^\s*(?:from +(\w+)|import +([\w., ]+))", file.read_bytes())
        for name in re.findall(r"\w+", b" ".join(map(b" ".join, imports)).decode()):
            found = [*path.parent.glob(f"{name}.py"), *sorted(path.parent.glob(f"{name}/**/*.py"))]
            files += [neighbour for neighbour in found if neighbour not in files]
    return files


def python_agent(path: Path) -> Agent:
    # By path and under a private name, because `agents` is also the name of OpenAI's Agents SDK.
    spec = importlib.util.spec_from_file_location(f"_dsbench_agent_{path.stem}", path.resolve())
    assert spec
    assert spec.loader
    # As for a script, its neighbours can be imported. They come last, so that agents/openai.py hides no package.
    if str(path.resolve().parent) not in sys.path:
        sys.path.append(str(path.resolve().parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise SettingsError(f"{path}:{line}: the agent does not load: {type(error).__name__}: {error}") from None
    agent: Agent | None = getattr(module, "agent", None)
    if not callable(agent):
        raise SettingsError(f"{path} must define a function agent(episode).")
    return agent
