"""The built-in agent: a model that uses the suite's tools, or answers in one completion."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from pytest_dsbench.agents.config import own_limits
from pytest_dsbench.agents.fitting import GroupFit, PromptFitter
from pytest_dsbench.agents.reading import KnownWindow, ReadingCheck
from pytest_dsbench.agents.steps import Steps
from pytest_dsbench.agents.window import Window
from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import ALREADY_OVER, Episode
from pytest_dsbench.core.errors import AgentError, Outage, Status
from pytest_dsbench.core.records import Tool, ToolOutput, Usage
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.tools import is_path, tool
from pytest_dsbench.providers import text_calls
from pytest_dsbench.providers.dialects import TAKES_NO_IMAGES, Call, Conversation, Reply, ToolResult
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.meter import Meter
from pytest_dsbench.providers.model import CHECK_TOKENS, Model, ModelError
from pytest_dsbench.providers.probing import trial_image
from pytest_dsbench.providers.retries import RETRIED, Observer

MAX_NUDGES = 2
_TRIAL_TOOL = tool("note", "Write a note. It is not needed now.", str, text=("string", "The note."))
_CODE = re.compile(r"[=(\[`<]|\breturn\b")
_PLAN = re.compile(r"(^|[.!:]\s+|\n)(\w+,? )?(let me|let's|i'll|i will|i need to)\b[^.!\n]*[.:]*$", re.IGNORECASE)


class ChatAgent(DeclaredAgent):
    resumes = True

    def __init__(self, model: Model) -> None:
        self._model = model
        self.pace = model.throttle
        self.limits = own_limits(model.config)
        if model.config.mode == "direct":
            self.limits["turns"] = 1
        self._groups: dict[tuple[str, str], GroupFit] = {}
        self._known_window = KnownWindow()

    def check(self, *, needs_cost: bool) -> None:
        config = self._model.config
        tools, images = [_TRIAL_TOOL] if config.mode == "tools" else [], [trial_image()] if config.images else []
        self._model.check(Conversation("Instructions.", "", images, tools), needs_cost=needs_cost)

    def __call__(self, episode: Episode) -> str | None:
        episode.prefer_limits(self.limits)  # The engine does not know them if a fixture wraps this agent.
        task = episode.task
        group = self._groups.setdefault((task.suite, task.group or task.id), GroupFit())
        session = _Session(self._model, episode, group, self._known_window)
        try:
            return session.answer_directly() if self._model.config.mode == "direct" else session.use_tools()
        except ModelError as error:
            if error.is_about_request:  # A resume would only send the same request again.
                episode.journal("dead_end")
            raise


class _Session:
    """One episode's conversation."""

    def __init__(self, model: Model, episode: Episode, group: GroupFit, known: KnownWindow) -> None:
        self._model, self._episode = model, episode
        config = model.config
        if config.mode == "direct" and "direct" not in episode.brief.instructions:
            if not episode.brief.fallback:
                raise AgentError(f"one completion cannot answer this {episode.task.suite} task; it needs `mode: tools`")
            episode.brief = episode.brief.fallback
        self._conversation = Conversation("", "", epoch=episode.epoch)
        self._prompt = PromptFitter(self._conversation, config, episode, group)
        self._window = Window(self._conversation, self._prompt, episode, config)
        self._meter = Meter(model, episode)
        self._steps = Steps(episode, self._conversation, self._prompt, self._window)
        self._reading = ReadingCheck(self._conversation, self._recount, known, is_free=not model.tariff.is_known)

    def answer_directly(self) -> str:
        reply = self._turn()
        self._fail_if_truncated(reply)
        if not split_reply(reply.text).answer.strip():
            self._episode.fail(Status.NO_ANSWER, "the model's reply is empty")
        return reply.text

    def use_tools(self) -> str | None:
        episode, nudges = self._episode, 0
        final = next(tool for tool in episode.tools if tool.final)
        takes_text = not is_path(final)
        while not episode.finished:
            self._warn_of_last_turn(final)
            reply = self._turn()
            self._conversation.history.append(reply)
            if reply.calls:
                nudges = 0
                self._run(reply.calls)
                if all(call.parsed() is None for call in reply.calls):
                    self._fail_if_truncated(reply)
                continue
            self._fail_if_truncated(reply)
            said = split_reply(reply.text).answer.strip()
            is_malformed = reply.finish_reason == "malformed_call" or text_calls.has_marker(said)
            if takes_text and said and not is_malformed and (nudges or _is_an_answer(said, final)):
                return reply.text
            if nudges == MAX_NUDGES:
                what = "wrote malformed tool calls" if is_malformed else f"stopped without calling {final.name}"
                episode.fail(Status.NO_ANSWER, f"the model {what}, even when reminded")
            nudges += 1
            nudge = f"Nothing has been handed in yet. Go on with the tools, and call {final.name} to finish."
            if is_malformed:
                nudge = f"Your tool call was malformed. {nudge}"
            episode.record("user", text=nudge)
            self._conversation.history.append(nudge)
        return None

    def _warn_of_last_turn(self, final: Tool) -> None:
        history = self._conversation.history
        if not history or not self._episode.is_last_turn(self._window.next_turn_tokens()):
            return
        warning = f"[You have reached your limits: this is your last turn. Call {final.name} now.]"
        self._episode.record("user", text=warning)
        # It joins the last message, which is not sent yet. Some servers refuse a user's message after a tool's.
        last = history[-1]
        history[-1] = (
            f"{last}\n\n{warning}" if isinstance(last, str) else replace(last, text=f"{last.text}\n\n{warning}")
        )

    def _turn(self) -> Reply:
        if self._episode.earlier_steps:
            reply = self._steps.earlier_reply(self._meter)
            self._window.measure(reply.usage)
            return reply
        first = self._prompt.first_request(self._count, marks_cache=self._model.marks_cache)
        with nullcontext() if self._conversation.history else first:
            reply = self._meter.turn(self._ask, self._steps.context)
            self._window.measure(reply.usage)
        return reply

    def _count(self, conversation: Conversation) -> int | None:
        """The input tokens of a short request that is no part of the conversation. The episode pays for it."""
        episode = self._episode
        try:
            with episode.waiting_for_model():
                usage = self._model.ask(conversation, self._meter, typical=False).usage
        except ModelError as error:
            if error.kind is not Kind.CONTEXT:
                raise
            return None
        counted = "no" if usage.input_tokens is None else f"{usage.input_tokens:,}"
        episode.record("note", text=f"to fit the prompt, the server counted {counted} tokens in a sample")
        return usage.input_tokens

    def _ask(self, observer: Observer) -> Reply:
        self._window.make_room()
        while True:
            try:
                reply = self._model.ask(self._conversation, observer)
            except ModelError as error:
                if self._left_out_images(error):
                    continue
                if error.kind is not Kind.CONTEXT:
                    raise
                cause = str(error)
            else:
                if not self._was_cut(reply):
                    return reply
                cause = f"the server, which read only {reply.usage.input_tokens:,} tokens of it"
                self._episode.record("note", text=f"the input is too long for {cause}")
            if not self._window.shrink():
                could_fit = self._episode.brief.fit and not self._model.config.context_window
                hint = " (with context_window in an agent file, it would be shortened)" if could_fit else ""
                self._episode.fail(Status.CONTEXT_LIMIT, f"the input{hint} is too long for {cause}")

    def _left_out_images(self, error: ModelError) -> bool:
        """Drop images that may have caused this error, or an agent could make an outage of a task that it fails."""
        if error.fatal or error.kind in (Kind.CONTEXT, Kind.RATE):
            return False
        why = "the server did not take a request with it"
        if error.kind in RETRIED:
            # Some servers crash on an image. If this one is down, the next request fails too, and no edit is kept.
            return bool(self._window.unseen_images()) and self._window.keep_images(0, why)
        # The oldest go first, as a server may only limit their number.
        return self._window.keep_images(len(self._conversation.tool_images) // 2, why)

    def _was_cut(self, reply: Reply) -> bool:
        if {"context_management", "truncation"} & self._model.config.extra_body.keys():
            return False  # The user has asked the server to shorten the conversation.
        return self._reading.was_cut(reply.usage.input_tokens)

    def _recount(self, conversation: Conversation) -> int | None:
        """``_count`` within a turn, whose own reply has come and is not lost if this fails."""
        cap = None if self._model.config.thinking else CHECK_TOKENS
        payer = Observer(self._episode.budget, lambda usage: self._episode.count(Usage(0, 0, 0, 0, usage.cost)))
        try:
            usage = self._model.ask(conversation, payer, typical=False, cap=cap).usage
        except Outage:
            return None
        self._episode.record(
            "note", text=f"to see whether it reads all, the server counted {usage.input_tokens} tokens"
        )
        return usage.input_tokens

    def _run(self, calls: Sequence[Call]) -> None:
        episode, waiting = self._episode, list(calls)
        try:
            while waiting and not episode.finished:
                call = waiting.pop(0)
                output = self._steps.result(partial(self._make, call))
                result = ToolResult(call.id, output.text, output.images)
                if result.images and not self._model.takes_images:
                    episode.record("note", text="the image is left out, as the model takes none")
                    result = result.without_images(TAKES_NO_IMAGES)
                self._conversation.history.append(result)
        finally:
            for call in waiting:
                self._decline(call, ALREADY_OVER)

    def _make(self, call: Call) -> ToolOutput:
        if (arguments := call.parsed()) is None:
            return ToolOutput(self._decline(call, "error: the arguments are not one valid JSON object"))
        return self._episode.call_with_images(call.name, **arguments)

    def _decline(self, call: Call, why: str) -> str:
        """Record a call that is not made, with ``why`` as its result."""
        self._episode.record("tool_call", name=call.name, arguments=call.parsed() or {})
        self._episode.record("tool_result", name=call.name, text=why)
        return why

    def _fail_if_truncated(self, reply: Reply) -> None:
        if reply.is_truncated:
            count = "" if reply.usage.output_tokens is None else f" after {reply.usage.output_tokens:,} tokens"
            self._episode.fail(Status.TRUNCATED, f"the reply was truncated{count}, before it gave an answer")


def _is_an_answer(said: str, final: Tool) -> bool:
    """False for a reply that only says what the model means to do next."""
    if "code" in final.parameters["properties"]:
        return bool(_CODE.search(said))
    return "answer" in said.lower() or not _PLAN.search(said[-300:])
