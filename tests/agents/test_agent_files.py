"""Finding an agent by name, and reading its file."""

import random
import sys

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.agents.files import read_config
from pytest_dsbench.core.errors import SettingsError
from support import ROOT

SECRET = "sk-live-0123456789abcdef"
CLEAN = "model: m\nmode: direct\nmax_tokens: 50\nprices:\n  input: 1\n  output: 2\n"


def load(folder, name, **settings):
    return Bench(folder, agent=name, **{"data": "starter", **settings}).load_agent()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: m\ntemprature: 1", "there is no key temprature. Did you mean temperature?"),
        ("modle: m", "Did you mean model?"),
        ("comand: x", "Did you mean command?"),
        ("model: m\nlimits: {turn: 3}", "limits: there is no key turn. Did you mean turns?"),
        ("model: m\nsystem_prompt: {ds100: x}", "Did you mean ds1000?"),
        ("model: m\nuser_prompt: Solve it.", "must contain {prompt}"),
        ("model: m\nprices: {input: 1}", "prices.output: this key is required"),
        ("model: m\nprices: {input: .nan, output: 1}", "prices.input"),
        ("model: m\nlimits: {turns: 0}", "limits.turns"),
        ("model: m\nmode: chat", "'tools' or 'direct'"),
        ("model: m\nmodel: n", "a.yaml:2: not valid YAML: model is given twice"),
        ("model: {model: m, temperature: 1}\ncommand: x", "model: temperature would have no effect"),
        ("model: {model: m, prices: {input: 1}}\ncommand: x", "model.prices.output: this key is required"),
        ("preset: codx\nmodel: m", "Did you mean codex"),
        ("preset: codex", "--agent=a:MODEL"),
        ("command: x\ninstall: {npm: my-cli}", "install.npm: each npm package needs its exact version"),
        ("command: x\ninstall: {pip: --index-url=x}", "install.pip: each pip package needs its exact version"),
        ("command: x\nkeep: [a/log, b/log]", "a file name of its own"),
        ("model: m\nthinking: true", "thinking needs"),
        ("model: m\nprovider: anthropic\nseed: 0", "has no seed"),
        ("model: m\nprovider: google\nprompt_caching: false", "Gemini decides for itself"),
        ("command: x\nallow_fields: [a]", "no effect without model"),
        ("model: ' '", "model: it is empty"),
        ("model: m\nmax_tokens: 9\ncontext_window: 9", "no room"),
        ("model: m\nextra_body: {n: 5}", "may not set n"),
        (f"model: m\napi_key: {SECRET}", "api_key_env"),
        (f"model: m\napi_key_env: {SECRET}", "not its value"),
        (f"model: m\nheaders: [{SECRET}", "a.yaml:2: not valid YAML"),
        ("model: !!python/name:os.system", "not valid YAML"),
        ("command: x\nmounts: [missing]", "no file or folder"),
        ("command: x\nmounts: {../up: .}", "plain name"),
        (f"command: x\nmounts: ['{ROOT}']", "would show the agent the answers"),
        ("", "needs a line `model: NAME`"),
        ("- model: m", "needs a line `model: NAME`"),
        pytest.param("#" * (2 << 20), "larger than the limit", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(project, text, message):
    with pytest.raises(SettingsError) as refused:
        load(project.path, str(project.write("a.yaml", text)))
    assert message in str(refused.value)
    assert SECRET not in str(refused.value)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("  ", "\t").encode(),
        CLEAN.replace("mode: ", "mode:\xa0").encode(),
        b'{"Model": "m", "Mode": "Direct", "max-tokens": "50", "prices": {"Input": 1.0, "output": 2}}',
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(project, data):
    (project.path / "other.yaml").write_bytes(data)
    assert read_config(project.path / "other.yaml") == read_config(project.write("clean.yaml", CLEAN))


def test_text_stays_as_typed(project):
    text = """
        model: 3.10
        headers: {X-Id: 007, X-On: yes, X-At: 1:30}
        stop: [1.0, no, ~]
        system_prompt: 0x1F
        reasoning_effort: off
        images: no
        seed: 010
        top_p: 9e-1
        max_tokens:
        extra_body: {min_p: 1e-2, top_k: 20, id: 007, v: "3", think: false, none: null, logit_bias: {50256: -100}}
        """
    config = read_config(project.write("a.yaml", text))
    assert (config.model, config.headers) == ("3.10", {"X-Id": "007", "X-On": "yes", "X-At": "1:30"})
    assert (config.stop, config.system_prompt["ds1000"], config.reasoning_effort) == (["1.0", "no", "~"], "0x1F", "off")
    assert (config.images, config.seed, config.top_p, config.max_tokens) == (False, 10, 0.9, None)
    extra = {"min_p": 0.01, "top_k": 20, "id": "007", "v": "3", "think": False, "none": None}
    assert repr(config.extra_body) == repr({**extra, "logit_bias": {"50256": -100}})
    config = read_config(project.write("c.yaml", "command: [sleep, 1.10]\nenv: {V: 3.10, B: no, ON: True, HOME: }"))
    assert (config.command, config.env) == ("sleep 1.10", {"V": "3.10", "B": "no", "ON": "True", "HOME": "${HOME}"})
    for typed, meant in (("true", True), ("no", False), ("1", 1), ("2048", 2048)):
        config = read_config(project.write("t.yaml", f"model: m\nprovider: google\nthinking: {typed}"))
        assert repr(config.thinking) == repr(meant)


def test_a_python_agent_imports_its_neighbours_and_changes_with_them(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    project.write("agents/mine.py", "import json\nfrom my_solver import solve as agent")
    project.write("agents/json.py", "raise SystemExit('a neighbour must not hide a package')")
    project.write("agents/my_solver.py", "from my_words import WORD\ndef solve(episode): return WORD")
    project.write("agents/my_words.py", "WORD = 'C'")
    agent = load(project.path, "mine")
    assert agent.play(None) == "C"
    project.write("agents/my_words.py", "WORD = 'D'")
    assert load(project.path, "mine").identity != agent.identity


def test_a_python_agent_changes_with_any_module_of_a_neighbouring_package(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    project.write("agents/packaged.py", "from my_kit.steps.last import agent")
    project.write("agents/my_kit/steps/last.py", "def agent(episode): return 'C'")
    before = load(project.path, "packaged").identity
    project.write("agents/my_kit/steps/last.py", "def agent(episode): return 'D'")
    assert load(project.path, "packaged").identity != before


@pytest.mark.parametrize(
    ("agent", "settings", "note"),
    [
        ("mine", {"max_cost": 1}, "--dsbench-max-cost does not limit what mine spends: only episode.model"),
        ("mine", {"max_tokens": 9}, "--dsbench-max-tokens has no effect"),
        ("mine", {"model": "m", "max_tokens": 9}, "as --dsbench-model, m is used without its system_prompt"),
        ("reference", {"model": "plain"}, "--dsbench-model is for Python agents"),
        ("reference", {"judge": "m"}, "as --dsbench-judge, m is used without its system_prompt"),
        ("m", {"seed": 1, "max_tokens": 9}, "--dsbench-seed has no effect without --dsbench-sample"),
        ("c", {}, "limits: turns has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(project, agent, settings, note):
    project.write("agents/mine.py", "agent = print")
    project.write("agents/m.yaml", "{model: m, system_prompt: Hi.}")
    project.write("agents/plain.yaml", "model: m")
    project.write("agents/c.yaml", "{command: x, limits: {turns: 3, seconds: 9}}")
    (only,) = load(project.path, agent, **settings).notes
    assert only.startswith(note)


def test_a_mangled_file_is_read_or_refused_but_never_crashes(project):
    chance, refused = random.Random(3), 0
    pieces = [*":-[]{}&*!|>'\"?,\n\t\0", "<<: ", "null", "!!int ", "!!bool ", "!!set ", "1e999", "env: ", "mounts: "]
    for _ in range(500):
        text = chance.choice([CLEAN, "command: [a, b]\nenv: [A, B=c]\nanswer: {ds1000: x}\n"])
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(text))
            text = text[:place] + chance.choice(pieces) + text[place + chance.randint(0, 3) :]
        try:
            read_config(project.write("a.yaml", text))
        except SettingsError:
            refused += 1
    assert 0 < refused < 500


def test_identity_follows_the_answers_and_not_the_address(project):
    def identity(more):
        return load(project.path, str(project.write("a.yaml", f"model: m\n{more}"))).identity

    assert identity("") == identity("base_url: http://127.0.0.1:1/v1\nretries: 1\nprices: {input: 1, output: 1}")
    assert len({identity(more) for more in ("", "mode: direct", "temperature: 0", "system_prompt: Hi.")}) == 4


def test_a_command_agents_identity_follows_its_program(project):
    project.write("agents/c.yaml", "{command: sh input/bin/a.sh, mounts: [bin]}")
    identities = set()
    for text in ("echo 1", "echo 2"):
        project.write("agents/bin/a.sh", text)
        identities.add(load(project.path, "c").identity)
    assert len(identities) == 2


def test_a_file_outranks_a_model_and_a_missing_file_is_no_model(project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    project.write("agents/gpt-4.1.yml", "model: other")
    assert load(project.path, "gpt-4.1").identity.startswith("other@")
    assert load(project.path, "org/model:7b").identity.startswith("org/model:7b@")
    with pytest.raises(SettingsError, match="no agent file"):
        load(project.path, "gone.yaml")
    project.write("agents/gpt-4.1.py", "agent = print")
    with pytest.raises(SettingsError, match="could be"):
        load(project.path, "gpt-4.1")


def test_a_bare_name_needs_its_endpoint_only_for_a_run(project):
    agent = load(project.path, "refrence")
    with pytest.raises(SettingsError, match=r"Did you mean reference\?.*OPENAI_API_KEY"):
        agent.check()


def test_direct_mode_leaves_out_what_needs_tools(project):
    project.write("agents/d.yaml", CLEAN)
    assert set(load(project.path, "d").suites) == {"ds1000", "analysis"}
    assert set(load(project.path, "d", workbooks="files").suites) == {"ds1000"}


@pytest.mark.parametrize("judge", ["reference", "scripted", "command"])
def test_a_judge_must_be_a_model(judge):
    with pytest.raises(SettingsError, match="must be a model"):
        Bench(ROOT, data="starter", judge=judge)


@pytest.mark.parametrize(("name", "variable"), [("hosted", "OPENAI_API_KEY"), ("azure", "AZURE_OPENAI_ENDPOINT")])
def test_the_hosted_examples_ask_for_what_they_lack(name, variable):
    with pytest.raises(SettingsError, match=variable):
        load(ROOT, name).check()
