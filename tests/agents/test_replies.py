"""The markers of open model families: thoughts, boxes, and tool calls that arrive as text."""

import json
import random

import pytest

from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.tools import checked_arguments, tool
from pytest_dsbench.extend.judging import decision_in
from pytest_dsbench.extend.rules import rule
from pytest_dsbench.providers import text_calls
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.suites.ds1000.extract import robust
from pytest_dsbench.suites.ds1000.problems import read_problems

PROBLEM = read_problems(STARTER / "ds1000/ds1000.jsonl")["pandas-000"]
THOUGHTS = [
    "<think>DRAFT</think>FINAL",
    "<thinking>\nDRAFT\n</thinking>\nFINAL",
    "<thought>DRAFT</thought>FINAL",
    "<reasoning>DRAFT</reasoning>FINAL",
    "<seed:think>DRAFT</seed:think>FINAL",
    "<mm:think>DRAFT</mm:think>FINAL",
    "<think>DRAFT</think>\n<answer>\nFINAL\n</answer>",
    "<think>DRAFT</think>\n<response>\nFINAL\n</response>",
    "<think>DRAFT</think><|begin_of_box|>FINAL<|end_of_box|>",
    "<think>DRAFT</think>FINAL<|im_end|>",
    "[THINK]DRAFT[/THINK]FINAL",
    "◁think▷DRAFT◁/think▷FINAL",
    "<|open|>think<|sep|>DRAFT<|close|>think<|sep|><|open|>response<|sep|>FINAL<|close|>response<|sep|>",
    "<|channel>thought\nDRAFT<channel|>FINAL<turn|>",
    "<|START_THINKING|>DRAFT<|END_THINKING|><|START_RESPONSE|>FINAL<|END_RESPONSE|>",
    "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>FINAL<|return|>",
    "analysisWe try. DRAFTassistantfinalFINAL",
    "Here is my thought process:\nDRAFT\nHere is my response:\nFINAL",
]


def filled(shape, draft, final):
    return shape.replace("DRAFT", draft).replace("FINAL\n", f"{final}\n").replace("FINAL", final)


@pytest.mark.parametrize(
    "shape", [*THOUGHTS, "DRAFT</think>FINAL", "FINAL\n<think>DRAFT</think>", "FINAL\n<think>DRAFT"]
)
def test_a_draft_in_a_thought_is_never_the_answer(shape):
    for code in ("result = df.days", "```python\nresult = df.days\n```"):
        reply = filled(shape, "```python\nresult = df\n```", code)
        assert robust(reply, PROBLEM.prompt, PROBLEM.template).strip() == "result = df.days"
    assert rule("D", "", filled(shape, "Final answer: C", "D")).outcome == "right"
    assert rule("C", "", filled(shape, "Final answer: C", "D")).outcome == "wrong"
    assert decision_in(filled(shape, "True", "False")) is False


@pytest.mark.parametrize("shape", THOUGHTS)
def test_a_thought_without_its_end_is_cut_off(shape):
    assert split_reply(shape.partition("DRAFT")[0] + "Perhaps D").is_cut_off
    assert not split_reply(shape).is_cut_off


def test_a_box_marks_the_answer_inside_a_sentence():
    assert rule("75", "", "Of 365 days, it runs on <|begin_of_box|>75<|end_of_box|> in 2016.").outcome == "right"
    reply = "Take <|begin_of_box|>result = df.days<|end_of_box|> for that."
    assert robust(reply, PROBLEM.prompt, PROBLEM.template) == "result = df.days"


BASH = tool("bash", "Run.", str, command=("string", "It."))
COMMAND = 'echo "{a}" <b\n  c'
JSON = json.dumps({"command": COMMAND})
BAR, LOW = "\uff5c", "\u2581"
CALLS = [
    f'First a look.\n<tool_call>\n{{"name": "bash", "arguments": {JSON}}}\n</tool_call>',
    f'<|python_tag|>{{"name": "bash", "parameters": {JSON}}}',
    f'```json\n{{"arguments": {JSON}, "name": "bash"}}\n```',
    f'[TOOL_CALLS] [{{"name": "bash", "arguments": {JSON}}}]',
    f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "bash", "parameters": {JSON}}}]<|END_ACTION|>',
    f"[TOOL_CALLS]bash[ARGS]{JSON}",
    f"<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{JSON}<|call|>",
    f"<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>",
    f"<{BAR}tool{LOW}call{LOW}begin{BAR}>bash<{BAR}tool{LOW}sep{BAR}>{JSON}",
    f"<{BAR}tool{LOW}call{LOW}begin{BAR}>function<{BAR}tool{LOW}sep{BAR}>bash\n```json\n{JSON}\n```",
    f'<{BAR}DSML{BAR}invoke name="bash">\n<{BAR}DSML{BAR}parameter name="command" string="true">{COMMAND}</{BAR}DSML{BAR}parameter>',
    f"<function=bash>{JSON}</function>",
    f"<tool_call>\n<function=bash>\n<parameter=command>\n{COMMAND}\n</parameter>\n</function>\n</tool_call>",
    f"<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>{COMMAND}</arg_value>\n</tool_call>",
    f'<minimax:tool_call><invoke name="bash"><parameter name="command">{COMMAND}</parameter></invoke>',
    f'<|tool_call>call:bash{{command:<|"|>{COMMAND}<|"|>}}<tool_call|>',
    f"[bash(command={COMMAND!r})]",
]


@pytest.mark.parametrize("text", CALLS)
def test_a_call_is_read_from_each_familys_text(text):
    ((name, arguments),) = text_calls.read(text, [BASH])
    assert (name, json.loads(arguments) if isinstance(arguments, str) else arguments) == ("bash", {"command": COMMAND})


@pytest.mark.parametrize(
    "text", ['result = {"name": "Ann", "age": 3}', "dict(a=1)", "plt.plot(x=1)", "The answer is D."]
)
def test_an_answer_is_no_call(text):
    assert (text_calls.read(text, [BASH]), text_calls.has_marker(text)) == ([], False)


def test_any_text_can_be_searched():
    rng, read = random.Random(0), 0
    for _ in range(1000):
        text = rng.choice(THOUGHTS).replace("FINAL", rng.choice(CALLS))
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(["", "\0", "{" * 2000, "\ud83d", '"']) + text[place + rng.randint(0, 9) :]
        read += bool(text_calls.read(split_reply(text).answer, [BASH]))
    assert 300 < read < 1000


@pytest.mark.parametrize(
    ("kind", "given", "taken"),
    [
        ("number", 0.5, 0.5),
        ("number", 2, 2),
        ("number", "0.5", 0.5),
        ("number", True, None),
        ("number", "much", None),
        ("integer", "5", 5),
        ("integer", 5.0, 5),
        ("integer", 5.5, None),
        ("string", 7, "7"),
        ("string", ["a"], None),
        ("boolean", "true", True),
        ("array", "[1, 2]", [1, 2]),
        ("object", {"a": 1}, {"a": 1}),
        (["integer", "null"], 3, 3),
    ],
)
def test_a_tool_takes_every_json_type(kind, given, taken):
    declared = tool("t", "Try.", str, value=(kind, "It."))
    if taken is None:
        with pytest.raises(ToolError, match=f"must be of type {kind}"):
            checked_arguments(declared, {"value": given})
    else:
        assert repr(checked_arguments(declared, {"value": given})) == repr({"value": taken})
