"""The tags and limits in a task.yaml."""

import random
import re
from contextlib import suppress

import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.extend import DECLARED_KEYS, Declarations, EpisodeLimits, Limits, read_task_yaml

ANSWERS = "id,y\n1,5\n2,7\n"
LIMITS = (
    "{Turns: 7, tokens: 1e5, seconds: 90.5, tool-output: 1_000, command_timeout: 30, memory: 512, disk: 64, cpus: 1}"
)


@pytest.fixture
def data(own_task):
    return lambda **keys: own_task(ANSWERS, metric="rmse", baseline=2, **keys).parents[2]


def test_options_outrank_the_agent_which_outranks_the_task_which_outranks_the_suite(data):
    data(name="plain")
    with Engine(data=data(limits=LIMITS)) as engine:
        mine, plain = engine.tasks("modeling")
        assert engine.limits(mine, {}) == EpisodeLimits(7, 100_000, 90.5, 1000)
        assert engine.sandbox(mine).limits == Limits(seconds=30, cpus=1, memory_mb=512, disk_mb=64, processes=256)
        assert engine.limits(plain, {}) == engine.suites["modeling"].limits
    with Engine(data=data(limits="{turns: 7, tokens: 8, seconds: 9, memory: 512}"), max_turns=1, memory=300) as engine:
        mine = engine.tasks("modeling")[0]
        assert engine.limits(mine, {"turns": 2, "tokens": 3}) == EpisodeLimits(1, 3, 9, 16_000)
        assert engine.sandbox(mine).limits.memory_mb == 300


def test_tags_select_tasks_and_split_the_score(data, project):
    data(name="plain", tags="[easy]")
    folder = data(tags="{Team: risk models}")
    run = project.pytest("--agent=reference", "-k", "team:risk_models", data=folder)
    assert {task: result["tags"] for task, result in run.results.items()} == {
        "mine": {"metric": "rmse", "team": "risk models"}
    }
    assert "risk models" in (run.folder / "summary.md").read_text()


def test_only_a_task_that_declares_something_has_a_new_identity(data):
    def identity(**keys):
        return (
            Bench(data=data(description="Predict\N{NO-BREAK SPACE}it.", **keys)).suites["modeling"].identity()["data"]
        )

    assert identity() == identity(limits="", tags="[]") == "custom@c901a1d129b7"  # As in the last release.
    assert len({identity(), identity(limits="{turns: 7}"), identity(limits="{turns: 8}")}) == 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"limits": "5"}, "limits needs keys and values"),
        ({"limits": "{turn: 5}"}, "limits has no key turn. Did you mean turns?"),
        ({"limits": "{turns: 0}"}, "turns must be a whole number"),
        ({"limits": "{turns: 2.5}"}, "turns must be a whole number"),
        ({"limits": "{memory: 4GB}"}, "memory must be a whole number of megabytes"),
        ({"limits": "{seconds: nan}"}, "seconds must be a number"),
        ({"limits": "{cpus: [1]}"}, "cpus must be a whole number"),
        ({"limits": "{disk: 1, DISK: 2}"}, "disk is given twice"),
        ({"tags": "{metric: x}"}, "a tag cannot be called metric"),
        ({"packages": "[./wheel]"}, "is not a package's name"),
        ({"tags": "[" * 200_000}, "not valid YAML"),
        ({"targets": "y"}, "target is given twice"),
    ],
)
def test_a_bad_declaration_names_its_file_and_cause(data, keys, cause):
    with pytest.raises(Outage, match=f"task.yaml: .*{re.escape(cause)}"):
        Bench(data=data(**keys)).tasks("modeling")


def test_any_text_is_read_or_refused(tmp_path):
    words = [*DECLARED_KEYS, "turns", ": ", ":", "\n", "\n  ", "- ", "? ", *"[]{},'5é\t\x07", "&a ", "*a", "!x ", "---"]
    rng, path, read = random.Random(0), tmp_path / "task.yaml", 0
    for _ in range(2000):
        path.write_text(f"{rng.choice(DECLARED_KEYS)}: " + "".join(rng.choices(words, k=rng.randrange(8))))
        with suppress(ValueError):
            declared = Declarations.parse(read_task_yaml(path, DECLARED_KEYS).values)
            assert all(value > 0 for value in declared.limits.values())
            read += 1
    assert 100 < read < 1900
