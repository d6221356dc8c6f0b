"""Separates a reply's reasoning from its answer, for every suite and the judge.

A server without a parser for its model passes the model's own markers on as text. Most of these are from SGLang's
``srt/parser/reasoning_parser.py`` and vLLM's ``reasoning/``.
"""

import re
from dataclasses import dataclass

# <think> is DeepSeek's, Qwen's and GLM's. Seed, MiniMax, LongCat and Hunyuan add a name to it.
_TAG = r"(?:\w{1,12}[:_])?think(?::\w{1,20})?|thinking|thought|reasoning"
_THOUGHTS = (
    (rf"<(?:{_TAG})>", rf"</(?:{_TAG})>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    (r"<\|channel>", r"<channel\|>"),  # Gemma
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (r"\AHere(?: is|'s) my thought process:", r"Here(?: is|'s) my response:"),  # Granite
    (r"\AHere are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
    # gpt-oss, also with its special tokens stripped.
    (r"<\|channel\|>analysis<\|message\|>", r"<\|channel\|>final<\|message\|>|<\|end\|><\|start\|>assistant"),
    (r"\Aanalysis(?=(?-i:[A-Z][a-z ]))", "assistantfinal"),
)
_OPENING, _CLOSING = (re.compile("|".join(side), re.IGNORECASE) for side in zip(*_THOUGHTS, strict=True))
_BOX_START = re.compile(r"<\|begin_of_box\|>|<(?:final_?)?answer>", re.IGNORECASE)
_BOX_END = re.compile(r"<\|end_of_box\|>|</(?:final_?)?answer>", re.IGNORECASE)
_FRAMING = re.compile(
    r"<\|(?:START|END)_(?:RESPONSE|TEXT)\|>|<\|(?:begin|end)_of_solution\|>|\[END FINAL RESPONSE\]"
    r"|<\|(?:open|close)\|>(?:response|message)<\|sep\|>|\A\s*<response>|</response>\s*\Z"
    r"|<\|(?:return|end|im_end|eot_id|endoftext|end_message|end_of_msg|content_model_end_sampling)\|>"
    r"|<\|start\|>assistant|<\|message_model\|>|<end_of_turn>|<turn\|>|<\uff5cend\u2581of\u2581sentence\uff5c>"
)


@dataclass(frozen=True)
class Parts:
    answer: str
    """With its own white space, which in code is meaning."""
    is_cut_off: bool
    """Whether the reply ends inside a thought, before any answer."""


def answer_span(text: str) -> tuple[int, int]:
    """Where the text after the last finished thought begins, and where it ends or an unfinished thought begins."""
    start = max((found.end() for found in _CLOSING.finditer(text)), default=0)
    return start, start + len(_OPENING.split(text[start:], 1)[0])


def without_thoughts(text: str) -> str:
    """The reply without its reasoning, and otherwise as the model wrote it."""
    start, end = answer_span(text)
    # Many chat templates open the thought in the prompt, so a closing marker counts by itself.
    before, *opened = _OPENING.split(_CLOSING.split(text[:start], 1)[0], 1)
    if opened and before.strip():  # An answer may come before an afterthought.
        return before + text[start:end]
    return text[start:end]


def split_reply(text: str, box: tuple[str, str] = ("", "")) -> Parts:
    """``box`` replaces the two tokens with which a model marks its final answer."""
    answer = _FRAMING.sub("", without_thoughts(text))
    answer = _BOX_END.sub(lambda _: box[1], _BOX_START.sub(lambda _: box[0], answer))
    return Parts(answer, answer_span(text)[1] < len(text) and not answer.strip())
