"""The built-in agent: a model that uses the suite's tools, or answers in one completion."""

import re
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict

from pytest_dsbench.agents.config import own_limits
from pytest_dsbench.agents.fitting import GroupFit, PromptFitter
from pytest_dsbench.agents.window import Window
from pytest_dsbench.core.episode import ALREADY_OVER, Episode
from pytest_dsbench.core.errors import AgentError, Status
from pytest_dsbench.core.records import Tool, Usage
from pytest_dsbench.core.tools import is_path, tool
from pytest_dsbench.providers.dialects import Call, Conversation, Json, Reply, ToolResult
from pytest_dsbench.providers.model import Model, ModelError, Observer
from pytest_dsbench.providers.refusals import Kind

MAX_NUDGES = 2
LATE_SECONDS = 10
"""A request may take this much longer than a whole episode before it counts as unanswered."""
_TRIAL_TOOL = tool("note", "Write a note. It is not needed now.", str, text=("string", "The note."))
_CODE = re.compile(r"[=(\[`<]|\breturn\b")
_SPELLED_CALL = re.compile(r'<tool_call>|"name": *"\w+",\s*"(arguments|parameters)":')
_PLAN = re.compile(r"(^|[.!:]\s+|\n)(\w+,? )?(let me|let's|i'll|i will|i need to)\b[^.!\n]*[.:]*$", re.IGNORECASE)


class ChatAgent:
    ends_itself = True

    def __init__(self, model: Model) -> None:
        self._model = model
        self.throttle = model.throttle
        self._groups: dict[tuple[str, str], GroupFit] = {}

    def check(self, *, needs_cost: bool) -> None:
        self._model.check([_TRIAL_TOOL] if self._model.config.mode == "tools" else [], needs_cost=needs_cost)

    def __call__(self, episode: Episode) -> str | None:
        episode.prefer_limits(own_limits(self._model.config))
        task = episode.task
        group = self._groups.setdefault((task.suite, task.group or task.id), GroupFit())
        session = _Session(self._model, episode, group)
        return session.answer_directly() if self._model.config.mode == "direct" else session.use_tools()


class _Session(Observer):
    """One episode's conversation."""

    def __init__(self, model: Model, episode: Episode, group: GroupFit) -> None:
        self._model, self._episode = model, episode
        config = model.config
        if config.mode == "direct" and "direct" not in episode.brief.instructions:
            if not episode.brief.fallback:
                raise AgentError(f"one completion cannot answer this {episode.task.suite} task; it needs `mode: tools`")
            episode.use_fallback()
        self._talk = Conversation("", "")
        self._prompt = PromptFitter(self._talk, config, episode, group)
        self._window = Window(self._talk, self._prompt, episode)
        self._sent: Json | None = None

    def answer_directly(self) -> str:
        reply = self._turn()
        text = _spoken(reply)
        if not text.strip():
            self._fail_if_truncated(reply)
            self._episode.fail(Status.NO_ANSWER, "the model's reply is empty")
        return text

    def use_tools(self) -> str | None:
        episode, nudges = self._episode, 0
        final = next(tool for tool in episode.tools if tool.final)
        takes_text = not is_path(final)
        while not episode.finished:
            reply = self._turn()
            self._talk.history.append(reply)
            if reply.calls:
                nudges = 0
                self._run(reply.calls)
                if all(call.parsed() is None for call in reply.calls):
                    self._fail_if_truncated(reply)
                continue
            self._fail_if_truncated(reply)
            text = _spoken(reply)
            if takes_text and text.strip() and (nudges or _is_an_answer(text, final)):
                return text
            if nudges == MAX_NUDGES:
                episode.fail(Status.NO_ANSWER, f"the model stopped without calling {final.name}, even when reminded")
            nudges += 1
            nudge = f"Nothing has been handed in yet. Go on with the tools, and call {final.name} to finish."
            episode.record("user", text=nudge)
            self._talk.history.append(nudge)
        return None

    def sending(self, parameters: Json) -> None:
        self._episode.check_stop()
        if parameters != self._sent:
            self._sent = parameters
            self._episode.record("request", parameters=parameters)

    def lost(self, seconds: float, why: str) -> None:
        self._episode.excuse(seconds)
        self._episode.record("note", text=why)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._episode.check_stop()
            time.sleep(min(left, 1))

    def spent(self, usage: Usage) -> None:
        self._episode.spend(usage)

    def _turn(self) -> Reply:
        episode = self._episode
        # Only the outcome of a request tells whose time it took, so the clock is read afterwards.
        with episode.waiting(), nullcontext() if self._talk.history else self._prompt.first_request(self._count):
            with episode.clock.paused():
                self._model.endpoint.load()
            with episode.reserving(self._model.highest_cost(self._talk)):
                episode.begin_turn()
                reply = self._ask()
                episode.spend(reply.usage)
            episode.record(
                "model",
                text=reply.text,
                reasoning=reply.reasoning,
                tool_calls=[asdict(call) for call in reply.calls],
                usage=asdict(reply.usage),
                finish_reason=reply.finish_reason,
                model=reply.model or self._model.config.model,
            )
            self._window.measure(reply.usage)
        return reply

    def _count(self, talk: Conversation) -> int | None:
        """The input tokens of a short request that is no part of the conversation. The episode pays for it."""
        episode = self._episode
        with episode.clock.paused(), episode.reserving(self._model.highest_cost(talk)):
            try:
                usage = self._model.ask(talk, self, episode.limits.seconds + LATE_SECONDS, typical=False).usage
            except ModelError as error:
                if error.kind is not Kind.CONTEXT:
                    raise
                return None
            episode.spend(usage)
        counted = "no" if usage.input_tokens is None else f"{usage.input_tokens:,}"
        episode.record("note", text=f"to fit the prompt, the server counted {counted} tokens in a sample")
        return usage.input_tokens

    def _ask(self) -> Reply:
        self._window.make_room()
        while True:
            try:
                return self._model.ask(self._talk, self, self._episode.limits.seconds + LATE_SECONDS)
            except ModelError as error:
                if error.kind is not Kind.CONTEXT:
                    raise
                if not self._window.shrink():
                    could_fit = self._episode.brief.fit and not self._model.config.context_window
                    hint = " (with context_window in an agent file, it would be shortened)" * bool(could_fit)
                    self._episode.fail(Status.CONTEXT_LIMIT, f"the input{hint} is too long for {error}")

    def _run(self, calls: Sequence[Call]) -> None:
        episode, waiting = self._episode, list(calls)
        try:
            while waiting and not episode.finished:
                call = waiting.pop(0)
                if (arguments := call.parsed()) is None:
                    output = episode.decline(call.name, {}, "error: the arguments are not one valid JSON object")
                else:
                    output = episode.call(call.name, **arguments)
                self._talk.history.append(ToolResult(call.id, output))
        finally:
            for call in waiting:
                episode.decline(call.name, call.parsed() or {}, ALREADY_OVER)

    def _fail_if_truncated(self, reply: Reply) -> None:
        if reply.finish_reason in ("length", "model_length"):
            count = "" if reply.usage.output_tokens is None else f" after {reply.usage.output_tokens:,} tokens"
            self._episode.fail(Status.TRUNCATED, f"the reply was truncated{count}, before it gave an answer")


def _spoken(reply: Reply) -> str:
    """The reply's text, unless it is all thought. Finished thoughts are for each suite to skip."""
    before, closed, after = reply.text.rpartition("</think>")
    if (closed and not after.strip()) or (not before and after.lstrip().startswith("<think>")):
        return ""
    return reply.text


def _is_an_answer(text: str, final: Tool) -> bool:
    """False for a reply that only says what the model means to do next, or spells a tool call out as text."""
    said = text.rpartition("</think>")[2].strip()
    if _SPELLED_CALL.search(said):
        return False
    if "code" in final.parameters["properties"]:
        return bool(_CODE.search(said))
    return "answer" in said.lower() or not _PLAN.search(said[-300:])
