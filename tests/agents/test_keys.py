"""Where keys go, that no record holds one, and that masking changes no verdict. All keys are made up."""

import json
import random
import shlex
import string
from base64 import b64decode, b64encode
from urllib.parse import quote, unquote

import pytest
from api_server import APIS, ApiServer, Chat
from model_server import KEY, ModelServer, call, refuse, say
from named_problems import RIGHT, Cases, case_of, everything_written, write_problems

from pytest_dsbench.agents.files import read_config
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import ApiError, JudgeError, SettingsError
from pytest_dsbench.core.records import Brief, EpisodeLimits, Submission, Task
from pytest_dsbench.core.tools import tool
from pytest_dsbench.engine.runner import attempt_of
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.judge import ModelJudge
from pytest_dsbench.providers.model import Model
from pytest_dsbench.providers.registry import PROVIDERS
from pytest_dsbench.util import secrets
from support import NO_SANDBOX

AMBIENT = [
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "AZURE_OPENAI_API_KEY"),
    *("AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
]
MODELS = {name: {"provider": name} for name in PROVIDERS} | {"dated": {"provider": "azure", "api_version": "1"}}


@pytest.fixture(autouse=True)
def no_secrets_yet(monkeypatch):
    for name in ("_keys", "_secrets", "_short"):
        monkeypatch.setattr(secrets, name, set())


@pytest.fixture
def ambient(monkeypatch):
    for name in AMBIENT:
        monkeypatch.setenv(name, f"ambient-{name}")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: ambient-gateway\nAuthorization: Bearer ambient-bearer")


def refusal(server, config):
    """The message of a model's check, and the headers that the server got."""
    with pytest.raises(ApiError) as refused:
        Model(ModelConfig(model="m", retries=0, **config)).check(needs_cost=False)
    return str(refused.value), json.dumps(server.checks[-1].headers)


@pytest.fixture
def server(monkeypatch):
    """Answers 401 on the paths of every provider."""
    monkeypatch.setitem(APIS, "/openai/.*", Chat())
    with ApiServer(None) as running:
        yield running


def address(server, kind):
    return server.url if kind == "openai" else server.root


@pytest.mark.usefixtures("ambient")
@pytest.mark.parametrize("kind", MODELS)
def test_another_server_gets_only_the_key_that_the_file_names(server, monkeypatch, kind):
    endpoint = PROVIDERS[MODELS[kind]["provider"]]
    variable = endpoint.key_variables[0]
    config = {**MODELS[kind], "base_url": address(server, kind), "headers": {"X-Mine": "kept"}}
    message, sent = refusal(server, config)
    assert ("ambient" in sent, "kept" in sent) == (False, True)
    assert f"{variable} was not sent" in message
    assert f"`api_key_env: {variable}`" in message

    message, sent = refusal(server, {**config, "api_key_env": variable})
    assert f"ambient-{variable}" in sent
    assert "ambient" not in sent.replace(f"ambient-{variable}", "")
    assert f"Check the key in {variable}" in message

    monkeypatch.setenv(endpoint.url_variable, config["base_url"])
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.delenv(name)
    for own in (MODELS[kind], config):
        assert f"ambient-{variable}" in refusal(server, own)[1]


@pytest.mark.usefixtures("ambient")
@pytest.mark.parametrize(
    ("provider", "url", "is_sent"),
    [
        ("openai", "https://api.openai.com/v1/", True),
        ("openai", "https://EU.api.openai.com:443/v1", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com.example.org/v1", False),
        ("openai", "https://api.openai.com@example.org/v1", False),
        ("openai", "https://api.anthropic.com/v1", False),
        ("openai", "http://localhost:8000", True),
        ("openai", "http://localhost:8001/v1", False),
        ("anthropic", "http://localhost:8000", False),
        ("anthropic", "https://api.anthropic.com", True),
        ("azure", "https://mine.openai.azure.com", True),
        ("azure", "https://notopenai.azure.com", False),
    ],
)
def test_which_addresses_are_the_providers(monkeypatch, provider, url, is_sent):
    """No request is made."""
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8000/v1")
    access = PROVIDERS[provider](ModelConfig(model="m", provider=provider, base_url=url)).access
    assert access.key.startswith("ambient") == is_sent


def test_a_judge_gets_no_key_of_another_server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer(lambda request: "True", on_check=lambda request: refuse(401, "Who?")) as server:
        judge = ModelJudge(ModelConfig(model="m", base_url=server.url), lambda: None, needs_cost=False)
        with pytest.raises(JudgeError, match="was not sent"):
            judge.check()
        judge.complete("Rules.", f"The answer is {KEY}.")
    assert KEY not in repr([*server.checks, *server.requests])


@pytest.mark.parametrize(
    "line",
    [
        "base_url: http://me:hun/ter2@localhost/v1",
        "base_url: me:hunter2@localhost/v1",
        "base_url: http://me:hun?ter2@localhost/v1",
        "headers:\n  X-Key: *hunter2",
        "headers:\n  X-Key: !hunter2",
        "api_key_env: gsk_4hunter2Zk81mQ0aa7Lp",
    ],
)
def test_a_message_about_a_wrong_file_quotes_no_key(project, line):
    with pytest.raises(SettingsError) as refused:
        Model(read_config(project.write("a.yaml", f"model: m\n{line}"))).endpoint.access  # noqa: B018
    assert "hun" not in secrets.redact(str(refused.value))


class Planter:
    """Makes up keys. Each has a core of letters and digits, which no encoding of the rest changes."""

    def __init__(self, seed):
        self.random, self.cores = random.Random(seed), []

    def __call__(self, length=18, *, odd=""):
        pairs = [self.random.choice(string.ascii_letters) + self.random.choice(string.digits) for _ in range(length)]
        self.cores.append("".join(pairs)[:length])
        return "".join(self.random.sample(odd, len(odd))) + self.cores[-1]

    def found_in(self, project, *runs):
        """The cores that are on a terminal, or in a file other than the agent's own."""
        files = [path for path in project.path.rglob("*") if path.is_file() and path.suffix != ".yaml"]
        texts = {str(path): path.read_bytes() for path in files} | {
            "terminal": "".join(r.output for r in runs).encode()
        }
        return [(core, place) for core in self.cores for place, data in texts.items() if core.encode() in data]


def echo(request):
    """All that a request carried, as it came and as a server would decode it."""
    headers = [value for name, value in request.headers.items() if not name.startswith("x-stainless")]
    words = [value.split()[-1] for value in headers]
    logins = [b64decode(value[6:]).decode("latin-1") for value in headers if value.startswith("Basic ")]
    fields = {name: value for name, value in request.body.items() if name not in ("messages", "tools")}
    cookies = [pair.partition("=")[2] for pair in request.headers.get("cookie", "").split(";")]
    return [request.path, unquote(request.path), *logins, *words, *cookies, *map(json.dumps, fields.values())]


def planted_model(plant, server, *, has_login):
    """A model's keys for an agent file, and the variables that go with them."""
    password = plant(plant.random.choice([6, 8, 20]), odd="@/ é")
    plant.cores += [b64encode(f"me:{password}".encode(code)).decode().rstrip("=") for code in ("utf-8", "latin-1")]
    login = f"me:{quote(password, safe='')}@" if has_login else ""
    query = f"key={quote(plant(odd='+/='), safe='')}&code={plant()}"
    headers = {"X-Auth": f"Bearer {plant()}", "X-Tenant": plant(), "X-Named": "Token ${NAMED}", "X-Api-Key": plant(7)}
    headers["Cookie"] = f"a={plant()}; b={plant()}"
    url = f"http://{login}127.0.0.1:{server.port}/{plant()}/v1?{query}"
    model = {"model": "m", "base_url": url, "api_key_env": "MINE", "headers": headers, "retries": 1}
    env = {"MINE": plant(), "NAMED": plant(), "OPENAI_API_KEY": plant(), "OTHER_SECRET": plant(odd='"\\')}
    return model, env | {"DATABASE_URL": f"postgres://me:{plant()}@localhost/db"}


def echoing(request):
    """Each case echoes through another channel. Errors are cut short, so they take the parts in turn."""
    case, parts = case_of(request), echo(request)
    if case.startswith("error"):
        status = (400, 500)[int(case[-1]) % 2]
        return refuse(status, " ".join(parts[int(case[-1]) :: 4]), headers={"retry-after-ms": "1"})
    if case == "reply" or not request.tools:
        return say(f"```python\n{RIGHT}\n# {' '.join(parts)}\n```", reasoning=" ".join(parts))
    return call("submit", code=f"print({parts!r})\nraise ValueError({parts!r})")


ECHOES = ["reply", "raises", "error0", "error1", "error2", "error3"]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
def test_no_planted_key_of_a_model_is_kept(project, seed):
    plant = Planter(seed)
    with ModelServer(echoing) as server:
        model, env = planted_model(plant, server, has_login=seed % 2 == 0)
        nested = {"routes": [{"apiKey": plant(odd='"')}], "credentials": {"id": plant(8)}, "unnamed": plant()}
        model["extra_body"] = {"api_key": f"sk-{plant()}", "nested": nested, "token": 918273645546372}
        plant.cores.append("918273645546372")
        project.write("m.yaml", json.dumps(model))
        options = ["--agent=m.yaml", "-rA", "-vv", f"-n{seed}"]
        run = project.pytest(*options, data=write_problems(project, ECHOES), env=env)
        server.on_check = lambda request: refuse(401, " ".join(echo(request)))
        refused = project.pytest(*options, data=project.path / "data", env=env)
    report = project.dsbench("report", run.folder, "--csv=rows.csv", "--atif=atif", env=env)
    site = project.dsbench("view", run.folder, "--export=site", env=env)
    assert [Cases(run, ECHOES).status(name) for name in ECHOES] == ["passed", "runtime_error", *["api_error"] * 4]
    assert (refused.code, report.code, site.code) == (pytest.ExitCode.USAGE_ERROR, 0, 0)
    assert secrets.MASK in refused.output
    assert plant.found_in(project, run, refused, report, site) == []


def test_no_planted_key_of_a_command_is_kept(project):
    plant = Planter(2)
    program = """
        import json, os, sys, urllib.request as web
        body = {"model": "m", "messages": [{"role": "user", "content": open("prompt.md").read()}]}
        headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
        try:
            reply = json.load(web.urlopen(request))["choices"][0]["message"]["content"]
        except web.HTTPError as error:
            reply = error.read().decode()
        print(reply, os.environ, sys.argv)
        open("answer.txt", "w").write(reply.strip("`").removeprefix("python") + f"# {os.environ} {sys.argv}")
    """
    project.write("program.py", program)
    with ModelServer(echoing) as server:
        model, env = planted_model(plant, server, has_login=True)
        variables = {"NAMED": None, "OTHER_SECRET": None, "DATABASE_URL": None, "A_TOKEN": plant(7), "ANY": plant()}
        command = shlex.join(["python", "input/program.py", f"--password={plant(10)}", plant()])
        agent = {"command": command, "mounts": ["program.py"], "keep": "answer.txt", "env": variables, "model": model}
        project.write("c.yaml", json.dumps(agent))
        run = project.pytest("--agent=c.yaml", "-rA", data=write_problems(project, ECHOES), env=env)
    assert [Cases(run, ECHOES).status(name) for name in ECHOES] == ["passed", "passed", *["api_error"] * 4]
    assert plant.found_in(project, run) == []


def test_a_password_that_is_a_word_is_masked_in_errors_alone():
    with ModelServer(None, on_check=lambda request: refuse(401, "me:data is wrong for this database")) as server:
        message, _ = refusal(server, {"base_url": server.url.replace("//", "//me:data@")})
    assert "me:[redacted] is wrong for this database" in message
    assert secrets.redact("result = data") == "result = data"


@pytest.mark.slow
def test_an_answer_is_graded_as_given_each_time(project):
    env = {"SORT_KEY": "delay_in_minutes", "PARTITION_KEY": "2024-01-15", "MY_API_KEY": KEY}
    answers = {
        "words": f"delay_in_minutes = 1\n{RIGHT}",
        "suspect": f"assert 'é[redacted]2024-01-15'[11:] == '2024-01-' + '15'\n{RIGHT}",
        "key": f"{RIGHT}\n# {KEY}",
    }
    data = write_problems(project, answers)
    with ModelServer(lambda request: call("submit", code=answers[case_of(request)])) as server:
        run = project.pytest("--agent=m", data=data, env=env | server.env)
        assert set(run.statuses.values()) == {"passed"}
        (run.folder / "results.jsonl").write_text("")  # As if the run had been killed before grading.
        project.pytest("--agent=m", f"--dsbench-resume={run.folder}", data=data, out=False, env=env | server.env)
    assert (list(run.statuses.values()), len(server.requests)) == (["passed"] * 3, 3)

    again = project.pytest(f"--agent=replay:{run.folder}", data=data, env={"RENAMED": "2024-01-15"})
    assert list(again.statuses.values()) == ["passed"] * 3
    elsewhere = Cases(project.pytest(f"--agent=replay:{run.folder}", data=data), answers)
    assert [elsewhere.status(name) for name in answers] == ["passed", "data_error", "passed"]
    assert "set any variable" in elsewhere.result("suspect")["message"]
    for written in map(everything_written, (run, again)):
        assert (KEY.encode() in written, b"2024-01-15" in written) == (False, False)


def test_an_agent_reads_and_submits_innocent_values_whole():
    secrets.keep_named_secrets({"SORT_KEY": "delay_in_minutes", "ROW_KEY": "2024-01-15", "MY_API_KEY": KEY})
    table = "delay_in_minutes\n2024-01-15\n"
    tools = [tool("show", "Show.", lambda: table + KEY)]
    episode = Episode(Task("modeling", "t"), Brief("Q?", tools), NO_SANDBOX, EpisodeLimits(5, 100, 60, 1000))
    assert episode.call("show") == table + secrets.MASK
    episode.submit(Submission(table.encode()))
    attempt = attempt_of(episode)
    assert attempt.submission.content == table.encode()
    assert attempt.transcript[-1]["text"] == "delay_in_minutes\n[redacted]\n[redacted]"


def test_a_masked_answer_comes_back_as_it_was():
    values = ["2024-01-15", "2024-01-15T10", KEY]
    for value in values:
        secrets.keep_secret(value, is_key=value == KEY)
    pieces = [*map(str.encode, values), b"[redacted]", b"[redacted", b"]", b"\xff", "é".encode(), b"\r\n"]
    generator = random.Random(0)
    for _ in range(300):
        answer = b"".join(generator.choices(pieces, k=generator.randrange(12)))
        stored, masked = secrets.mask_answer(answer)
        assert not any(value.encode() in stored for value in values)
        assert secrets.unmask_answer(stored, json.loads(json.dumps(masked))) == answer
