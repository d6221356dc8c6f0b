"""Prompts and context windows, against a server that counts with real tokenizers."""

import json
import random
import re
from functools import cache, lru_cache

import pytest
from huggingface_hub import hf_hub_download
from model_server import ModelServer, call, calls, refuse, say
from tokenizers import Tokenizer

from support import DATA, properties

# The first takes each digit alone, as Qwen and Gemini do. The second joins digits, as GPT and Llama do.
SPLITS_DIGITS, JOINS_DIGITS = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
IMAGE_TOKENS = 1105


@cache
def tokenizer(name):
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()


@lru_cache(256)
def count(name, text):
    return len(tokenizer(name).encode(text))


class CountingServer(ModelServer):
    """Reports the true count, and refuses what passes ``limit``."""

    def __init__(self, name, limit, script=lambda request: call("answer", answer="C"), *, reports=True):
        self.name, self.limit, self.reports, self.refused = name, limit, reports, []
        tokenizer(name)
        super().__init__(lambda request: self.reply(request, script), lambda request: self.reply(request, say_ok))

    def tokens(self, request):
        later = [json.dumps(m["tool_calls"]) if m.get("tool_calls") else m["content"] for m in request.messages[2:]]
        parts = [
            request.system,
            json.dumps(request.body.get("tools", "")),
            *request.prompt.partition("# Question"),
            *later,
        ]
        images = json.dumps(request.messages).count('"type": "image_url"')
        return sum(count(self.name, part) + 4 for part in parts) + IMAGE_TOKENS * images

    def reply(self, request, script):
        tokens = self.tokens(request)
        if tokens + request.body.get("max_tokens", 0) > self.limit:
            self.refused.append(request)
            return refuse(400, f"This model's maximum context length is {self.limit} tokens.")
        reply = script(request)
        reply.usage = (tokens, 0, 5, 0) if self.reports else None
        return reply

    @property
    def shortened(self):
        return [request for request in self.requests if "too long for this prompt" in request.prompt]


TEXT = "--dsbench-workbooks=text"


def say_ok(request):
    return say("OK")


def run_model(project, server, *options, data, **settings):
    project.write("agents/m.yaml", json.dumps({"model": "test-model", **settings}))
    with server:
        return project.pytest("--agent=m", *options, data=data, env=server.env)


@pytest.fixture
def ledger(tmp_path):
    """Challenge 101 has four questions on 3,000 rows, and challenge 102 one on 10."""
    chance, lines = random.Random(3), []
    for number, rows, questions in ((101, 3000, 4), (102, 10, 1)):
        folder = tmp_path / f"data/data_analysis/data/{number:08d}"
        folder.mkdir(parents=True)
        names = [f"question{n}" for n in range(1, questions + 1)]
        for n, name in enumerate(names):
            (folder / f"{name}.txt").write_text("Which shop sold most? " * (n + 1) + "a) 10 b) 20 c) 30")
        table = (f"Shop {chance.randrange(50)},{chance.uniform(0, 1e5):.2f}\n" for _ in range(rows))
        (folder / "sales.csv").write_text("".join(table))
        lines.append(json.dumps({"id": folder.name, "questions": names, "answers": ["C"] * questions}))
    (tmp_path / "data/data_analysis/data.json").write_text("\n".join(lines))
    return tmp_path / "data"


@pytest.mark.slow
def test_every_report_says_what_a_prompt_lost(project, ledger):
    run = run_model(project, server := CountingServer(JOINS_DIGITS, 8000), TEXT, data=ledger, context_window=8000)
    assert (len(server.shortened), server.refused) == (4, [])
    assert len({request.prompt.partition("# Question")[0] for request in server.shortened}) == 1
    assert min(map(server.tokens, server.shortened)) > 0.85 * 8000
    lost = 3000 - server.shortened[0].prompt.count("Shop ")
    said = f"the prompt lacks {lost:,} of the data's 3,000 rows ({lost / 3000:.0%}); --dsbench-workbooks=files"
    assert run.results["c101-q02"]["details"]["prompt_shortened"].startswith(said)
    assert "prompt_shortened" not in run.results["c102-q01"]["details"]
    assert sum(properties(case).get("prompt_rows_lost") == str(lost) for case in run.junit.iter("testcase")) == 4
    assert properties(run.junit)["analysis.shortened_prompts"] == "4"
    summary = f"prompts that lost data: 4 of 5; rows left out: c101 {lost / 3000:.0%}; --dsbench-workbooks=files"
    assert summary in run.output
    assert "prompts that lost data" in (run.folder / "summary.md").read_text()
    paid = sum(result["usage"]["input_tokens"] for result in run.results.values())
    assert paid == sum(map(server.tokens, server.requests + server.checks[1:]))  # The samples too.
    assert len(server.checks) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("reports", [True, False])
def test_a_stated_reply_length_is_left_free_even_if_the_server_does_not_count(project, ledger, reports):
    server = CountingServer(SPLITS_DIGITS, 12_000, reports=reports)
    run = run_model(project, server, TEXT, data=ledger, context_window=12_000, max_tokens=2000)
    assert (set(run.statuses.values()), server.refused) == ({"passed"}, [])
    assert min(map(server.tokens, server.shortened)) > (9000 if reports else 7000)


@pytest.mark.slow
def test_one_refusal_serves_the_whole_challenge(project, ledger):
    server = CountingServer(JOINS_DIGITS, 12_000)
    run = run_model(project, server, TEXT, "--dsbench-concurrency=5", data=ledger, context_window=16_000)
    assert (set(run.statuses.values()), len(server.refused)) == ({"passed"}, 1)
    assert len({run.results[f"c101-q0{n}"]["details"]["prompt_rows_lost"] for n in (1, 2, 3, 4)}) == 1


@pytest.mark.slow
def test_a_reminder_does_not_push_a_full_prompt_past_the_window(project, ledger):
    def script(request):
        return (
            say("Row 17 has 204. " * 80 + "Let me go on.") if len(request.messages) < 3 else call("answer", answer="C")
        )

    server = CountingServer(SPLITS_DIGITS, 9000, script)
    run = run_model(project, server, TEXT, "-k", "c101-q01", data=ledger, context_window=9000, max_tokens=1000)
    assert (run.statuses, server.refused, len(server.requests)) == ({"c101-q01": "passed"}, [], 2)
    assert run.results["c101-q01"]["details"]["prompt_rows_lost"] == 3000 - server.requests[1].prompt.count("Shop ")


def print_tables(request):
    """Prints tables until it has seen six, where there are files."""
    if "bash" not in request.tools or len(request.results) >= 6:
        return call("answer", answer="C")
    return calls(*[("bash", {"command": "seq -s, 100000 104000"})] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "refusals"), [({"context_window": 16_000}, 0), ({}, 1)])
def test_auto_gives_text_where_it_fits_and_files_where_it_does_not(project, ledger, settings, refusals):
    script = print_tables if settings else lambda request: call("answer", answer="C")
    server = CountingServer(SPLITS_DIGITS, 16_000, script)
    run = run_model(project, server, data=ledger, **settings)
    assert (set(run.statuses.values()), len(server.refused), server.shortened) == ({"passed"}, refusals, [])
    given = {name: result["details"]["workbooks"] for name, result in run.results.items()}
    assert given == {**{f"c101-q0{n}": "files" for n in (1, 2, 3, 4)}, "c102-q01": "text"}
    for request in server.requests:
        assert ("input/sales.csv" in request.prompt) == ("bash" in request.tools) == ("bash" in request.system)
    assert "given as files: 4 of 5: c101" in run.output
    assert "lost data" not in run.output


@pytest.mark.parametrize(("mode", "given"), [("tools", "files"), ("direct", "text")])
def test_data_past_any_prompt_goes_as_files_unless_the_model_has_no_tools(project, ledger, mode, given):
    (ledger / "data_analysis/data/00000102/sales.csv").write_text(f"{'wide ' * 100}\n" * 2500)
    server = ModelServer(lambda request: "Final answer: C")
    run = run_model(project, server, "-k", "c102", data=ledger, mode=mode)
    details = run.results["c102-q01"]["details"]
    assert (details["workbooks"], "prompt_shortened" in details) == (given, given == "text")
    assert ("input/sales.csv" in server.requests[0].prompt) == (given == "files")


SAMPLE = "c09-q01 or c32-q01 or c34-q01 or c13-q14 or c02-q01"
SWEEPS = [(name, size) for name in (SPLITS_DIGITS, JOINS_DIGITS) for size in (32_000, 128_000)]


@pytest.mark.slow
@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "size", "selection", "questions"),
    [(JOINS_DIGITS, 32_000, SAMPLE, 5), *(pytest.param(*s, "analysis", 403, marks=pytest.mark.full) for s in SWEEPS)],
)
def test_the_real_prompts_fill_the_window_and_never_pass_it(project, name, size, selection, questions):
    server = CountingServer(name, size)
    run = run_model(project, server, TEXT, "-k", selection, data=DATA, context_window=size)
    assert sum(result["reward"] is not None for result in run.results.values()) == len(server.requests) == questions
    fills = [server.tokens(request) / size for request in server.shortened]
    samples = sum(map(server.tokens, server.checks)) / sum(map(server.tokens, server.requests))
    print(f"{len(fills)} shortened, filling {min(fills):.1%} to {max(fills):.1%}; samples add {samples:.1%}")
    assert server.refused == []
    assert min(fills) >= 0.85
    assert properties(run.junit)["analysis.shortened_prompts"] == str(len(fills))
    marked = [re.findall(r"shortened: ([\d,]+) rows", request.prompt) for request in server.shortened]
    reported = sum(result["details"].get("prompt_rows_lost", 0) for result in run.results.values())
    assert reported == sum(int(rows.replace(",", "")) for marks in marked for rows in marks)


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.shared
@pytest.mark.parametrize(("mode", "size"), [("files", 32_000), ("auto", 32_000), ("auto", 128_000)])
def test_the_real_questions_lose_nothing_with_files(project, mode, size):
    def script(request):
        has_files = "input/" in request.prompt and not request.results
        return call("bash", command="seq -s, 100000 104000") if has_files else call("answer", answer="C")

    server = CountingServer(SPLITS_DIGITS, size, script)
    run = run_model(project, server, "-k", "analysis", f"--dsbench-workbooks={mode}", data=DATA, context_window=size)
    assert sum(result["reward"] is not None for result in run.results.values()) == 403
    assert (server.refused, server.shortened) == ([], [])
