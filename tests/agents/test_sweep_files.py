"""``sweep`` in an agent file, and the names of a sweep's agents."""

import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.agents.files import read_combinations, read_config
from pytest_dsbench.engine.sweep import load_members


def configs(project, text):
    path = project.write("agents/grid.yaml", text)
    return {found.suffix: read_config(path, combination=found) for found in read_combinations(path)}


def test_a_mapping_gives_every_combination_with_values_as_typed(project):
    found = configs(
        project, "\ufefftemperature: 1\r\nSweep: {model: [3.10, org/b], Reasoning-Effort: [null, none]}\r\n"
    )
    assert {name: (c.model, c.reasoning_effort, c.temperature) for name, c in found.items()} == {
        "3.10-reasoning_effort=unset": ("3.10", None, 1),
        "3.10-none": ("3.10", "none", 1),
        "org/b-reasoning_effort=unset": ("org/b", None, 1),
        "org/b-none": ("org/b", "none", 1),
    }


def test_lists_sections_and_addresses_can_be_swept_and_no_key_reaches_a_name(project):
    found = configs(
        project,
        """
        model: m
        limits: {tokens: 9}
        sweep:
          stop: [[a, b], c]
          limits.turns: [2]
          extra_body.top_k: [20]
          base_url: [http://user:secret@localhost/v1]
        """,
    )
    assert list(found) == ["stop#1-turns=2-top_k=20-base_url#1", "c-turns=2-top_k=20-base_url#1"]
    assert [(c.stop, c.limits.turns, c.limits.tokens, c.extra_body) for c in found.values()] == [
        (["a", "b"], 2, 9, {"top_k": 20}),
        (["c"], 2, 9, {"top_k": 20}),
    ]


def test_a_list_gives_each_model_its_own_settings(project):
    found = configs(project, "sweep: [{model: a, prices: {input: 1, output: 2}}, {model: b, provider: google}]")
    assert [(name, c.provider, bool(c.prices)) for name, c in found.items()] == [
        ("a", "openai", True),
        ("b", "google", False),
    ]


def test_a_commands_model_keeps_its_address(project):
    found = configs(project, "{command: c, model: {model: x, base_url: 'http://localhost/v1'}, sweep: {model: [a, b]}}")
    assert [(c.model.model, c.model.base_url) for c in found.values()] == [(m, "http://localhost/v1") for m in "ab"]


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ("", "give keys with lists of values"),
        ("{model: a}", "model needs a list of values"),
        ("{model: []}", "model needs a list of values"),
        ("{model: [a, b, a]}", "its agents 1 and 3 are the same"),
        ("{temprature: [0]}", "agent 1 of its sweep: there is no key temprature. Did you mean temperature?"),
        ("{top_p: [1, 2]}", "agent 2 of its sweep: top_p: "),
        (f"{{seed: {list(range(11))}, max_tokens: {list(range(1, 11))}}}", "it has 110 agents"),
    ],
)
def test_a_faulty_sweep_names_its_cause(project, sweep, cause):
    with pytest.raises(Outage) as refusal:
        configs(project, f"model: m\nsweep: {sweep}")
    assert cause in str(refusal.value)


def test_what_takes_one_agent_refuses_a_sweep(project):
    project.write("agents/grid.yaml", "sweep: {model: [a, b]}")
    for role in ("agent", "judge", "model"):
        with pytest.raises(Outage, match="only pytest's --agent takes several agents"):
            Bench(project.path, data="starter", **{role: "grid"}).run("c90-q01")
    with pytest.raises(Outage, match="agent names one agent"):
        Bench(agent=["reference", "grid"])


def test_agents_get_names_of_their_own_and_one_that_is_named_twice_counts_once(project):
    first, second = (str(project.write(name, "model: m")) for name in ("agents/m.yaml", "other/m.yaml"))
    odd = str(project.write("a_b & 50% =1+1.yaml", "model: m"))
    with Bench(project.path, data="starter") as bench:
        members = load_members(bench, ["m", first, second, odd, "reference", "reference"])
        labels = {name: member.agent.label for name, member in members.items()}
        assert labels == {"m": "m", "m-2": "m-2", "a_b_50_1+1": "a_b & 50% =1+1", "reference": "reference"}
        assert list(load_members(bench, ["m", first])) == [""]


def test_python_agents_whose_neighbours_share_a_name_are_refused(project):
    for version in ("v1", "v2"):
        project.write(f"{version}/prompts.py", f"TEXT = '{version}'")
        project.write(f"{version}/agent.py", "import prompts\ndef agent(episode): return prompts.TEXT")
    with Bench(data="starter") as bench, pytest.raises(Outage, match=r"v2/prompts\.py could hide"):
        load_members(bench, [str(project.path / version / "agent.py") for version in ("v1", "v2")])
