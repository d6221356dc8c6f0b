"""What a server's behaviour does to a whole run."""

from collections import Counter

import pytest
from model_server import KEY, ModelServer, call, refuse, say
from named_problems import RIGHT, Cases, case_of, everything_written, write_problems

from support import properties

SUBMIT = call("submit", code=RIGHT)
NAMES = [f"p{number}" for number in range(10)]
FATAL = {
    "key": refuse(401, f"Incorrect API key provided: {KEY}.", code="invalid_api_key"),
    "model": refuse(404, "The model `test-modle` does not exist.", code="model_not_found"),
    "quota": refuse(429, "You exceeded your current quota.", code="insufficient_quota"),
}


@pytest.fixture
def data(project):
    return write_problems(project, NAMES)


@pytest.mark.slow
def test_refused_parameters_are_adapted_once(project, data):
    unwanted, refusals = ("max_tokens", "temperature", "stop"), Counter()

    def script(request):
        for name in set(unwanted) & set(request.body):
            refusals[name] += 1
            return refuse(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        return say(f"<code>\n{RIGHT}# END\nresult = None\n</code>")

    project.write("m.yaml", "{model: m, mode: direct, max_tokens: 77, temperature: 0.5, stop: '# END', seed: 3}")
    with ModelServer(script, on_check=script) as server:
        run = project.pytest("--agent=m.yaml", "-n2", data=data, env=server.env)
    assert set(run.statuses.values()) == {"passed"}
    assert set(refusals) == set(unwanted)
    assert max(refusals.values()) <= 3  # The controller and each worker.
    sent = {"model": "m", "seed": 3, "max_completion_tokens": 77}
    sent |= {"stream": True, "stream_options": {"include_usage": True}}
    for name in NAMES:
        assert Cases(run, NAMES).events(name, "request")[-1]["parameters"] == {**sent, "refused": sorted(unwanted)}
    assert {key: value for key, value in server.requests[-1].body.items() if key != "messages"} == sent
    assert "m refuses temperature, so it is left out" in run.output


def test_the_check_gives_one_message(project, data):
    with ModelServer(lambda request: SUBMIT, on_check=lambda request: FATAL["key"]) as server:
        run = project.pytest("--agent=test-modle", "-n2", data=data, env=server.env)
    assert (run.code, len(server.checks), len(server.requests)) == (pytest.ExitCode.USAGE_ERROR, 1, 0)
    assert run.output.count("Check the key in OPENAI_API_KEY") == 1
    assert KEY not in run.output
    assert "Traceback" not in run.output


@pytest.mark.parametrize("fault", FATAL)
@pytest.mark.slow
def test_a_refusal_in_the_middle_stops_all_workers_resumably(project, data, fault):
    with ModelServer(lambda request: SUBMIT if request in server.requests[:3] else FATAL[fault]) as server:
        run = project.pytest("--agent=m", "-n2", "--dsbench-concurrency=2", data=data, env=server.env)
        statuses = Counter(run.statuses.values())
        assert statuses["passed"] == 3
        assert set(statuses) <= {"passed", "api_error", "stopped"}
        assert len(server.requests) <= 5
        assert run.output.count("HTTP 4") == 1
        assert KEY.encode() not in everything_written(run)

        answered = {case_of(request) for request in server.requests[:3]}
        server.script, server.requests = lambda request: SUBMIT, []
        project.pytest("--agent=m", f"--dsbench-resume={run.folder}", data=data, out=False, env=server.env)
    assert sorted(map(case_of, server.requests)) == sorted(set(NAMES) - answered)
    assert Counter(run.statuses.values()) == {"passed": 10}


@pytest.mark.slow
def test_max_cost_holds_across_workers(project, data):
    project.write("m.yaml", "{model: m, prices: {input: 10000, output: 0}}")  # A dollar a reply.
    with ModelServer(lambda request: SUBMIT) as server:
        run = project.pytest("--agent=m.yaml", "-n2", "--dsbench-max-cost=3", data=data, env=server.env)
    assert len(server.requests) == 3
    assert float(properties(run.junit)["cost"]) == len(server.requests)
    assert set(run.statuses.values()) <= {"passed", "stopped"}
    assert "--dsbench-max-cost" in run.output


def test_max_cost_without_prices_is_refused_before_any_request(project, data):
    with ModelServer(lambda request: SUBMIT) as server:
        run = project.pytest("--agent=m", "--dsbench-max-cost=3", data=data, env=server.env)
    assert (run.code, server.checks, server.requests) == (pytest.ExitCode.USAGE_ERROR, [], [])
    assert "has no prices" in run.output


@pytest.mark.slow
def test_the_responses_api(project):
    def script(request):
        if case_of(request) == "cut":
            return say(None, finish="length", reasoning="Hmm.")
        return SUBMIT if request.results else say(None, tool_calls=[("bash", "{")], reasoning="First a look.")

    names = ["tools", "cut"]
    project.write("m.yaml", "{model: m, api: responses, reasoning_effort: high, max_tokens: 900}")
    with ModelServer(script) as server:
        run = project.pytest("--agent=m.yaml", "-n2", data=write_problems(project, names), env=server.env)
    cases = Cases(run, names, server)
    assert [cases.status(name) for name in names] == ["passed", "truncated"]
    last = cases.requests("tools")[-1]
    assert (last.path, last.tools) == ("/v1/responses", ["bash", "submit"])
    assert (last.body["reasoning"], last.body["max_output_tokens"], last.body["store"]) == (
        {"effort": "high"},
        900,
        False,
    )
    assert last.messages[2]["encrypted_content"] == "sealed"
    assert cases.events("tools", "model")[0]["reasoning"] == "First a look."
    usage = {"input_tokens": 200, "cached_tokens": 80, "output_tokens": 40, "reasoning_tokens": 10, "cost": None}
    assert cases.result("tools")["usage"] == usage
    assert properties(run.junit)["cost"] == "unknown"


@pytest.mark.slow
def test_a_model_answers_analysis_and_modeling_under_a_judge(project):
    def script(request):
        if request.body["model"] == "the-judge":
            return "False"
        if "create" not in request.tools:
            return "Perhaps something else."
        return (
            call("answer", path_to_submission="s.csv") if request.results else call("create", path="s.csv", content="a")
        )

    with ModelServer(script) as server:
        run = project.pytest("--agent=m", "--dsbench-judge=the-judge", "-k", "not ds1000", env=server.env)
    by_suite = {(result["suite"], result["status"]) for result in run.results.values()}
    assert by_suite == {("analysis", "wrong_answer"), ("modeling", "invalid")}
    assert [request.body["model"] for request in server.checks] == ["m", "the-judge"]
    verdicts = sum(request.body["model"] == "the-judge" for request in server.requests)
    assert int(properties(run.junit)["judge_input_tokens"]) == 100 * verdicts > 0


def test_an_unknown_agent_without_an_endpoint_gets_a_suggestion(project):
    project.write("agents/qwen-coder.yaml", "model: m")
    run = project.pytest("--agent=qwen-codr", "-n2")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert run.output.count("Did you mean qwen-coder?") == 1
    assert "OPENAI_BASE_URL" in run.output
