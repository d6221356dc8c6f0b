"""Chooses the prompt that a model gets: whole, shortened to its context window, or the brief's fallback."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from pytest_dsbench.agents.tokens import Count, Rate, count_frame, count_rate, weight
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation

_AIM = 0.98
"""Of the room, as the rate comes from a sample."""
_SAMPLE_TOKENS = 8000
_LARGE_PROMPT = 10_000
"""Characters. Hardly any model refuses a smaller one."""
_CACHED_PROMPT = 1000
"""Characters. No provider caches a shorter one."""
_AFTER_REFUSAL = 0.75
_MAX_REFUSALS = 5


@dataclass
class GroupFit:
    """What is known of one model and one group of tasks, whose prompts share their data."""

    rate: Rate | None = None
    limit: int | None = None
    """The characters that a prompt may have, once one has been too long."""
    is_tried: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


class PromptFitter:
    """Sets a conversation's system prompt, prompt, images and tools."""

    def __init__(self, conversation: Conversation, config: ModelConfig, episode: Episode, group: GroupFit) -> None:
        self._conversation, self._config, self._episode, self._group = conversation, config, episode, group
        self._template = config.user_prompt.get(episode.task.suite, "{prompt}")
        self._refusals = 0
        self._is_fallback = False
        self._adopt_brief()

    @property
    def budget(self) -> int:
        """The most input tokens that a request may have, or 0 if the window is unknown."""
        size = self._config.context_window or 0
        # Where data competes with the reply for room, the reply gets less.
        share = 12 if self._episode.brief.fit and len(self._conversation.tools) <= 1 else 4
        return size and size - (self._config.cap or min(size // share, 8192))

    @property
    def tokens(self) -> float:
        """Of the conversation without its history."""
        return self._rate.tokens(self._conversation.prompt)

    @property
    def choice(self) -> tuple[bool, int]:
        """Whether the prompt is the fallback's, and the limit on its length."""
        return self._is_fallback, self._limit

    def restore(self, is_fallback: bool, limit: int) -> bool:
        """Go back to an earlier ``choice``. True if that has changed the prompt."""
        fell_back = is_fallback and not self._is_fallback and self._fall_back()
        return (limit < self._limit and self._shorten(limit)) or fell_back

    @contextmanager
    def first_request(self, count: Count, *, marks_cache: bool) -> Iterator[None]:
        """A group's first large prompt goes alone, so that the others gain from its refusal, or from its caching."""
        # Requests that are sent together would each pay for writing the same cache entry.
        fills_cache = marks_cache and len(self._conversation.split_prompt()[0]) >= _CACHED_PROMPT
        if not (fills_cache or (self._episode.brief.fit and (self.budget or self._can_fall_back))):
            yield
            return
        group = self._group
        with ExitStack() as alone:
            with self._episode.waiting_for_model():
                while not group.lock.acquire(timeout=1):
                    self._episode.check_stop()
                alone.callback(group.lock.release)
            self._choose(count)
            if group.is_tried or (len(self._text) < _LARGE_PROMPT and not fills_cache):
                alone.close()
            group.is_tried = True
            yield

    def counted(self, tokens: int) -> None:
        """The server's count of the first request. If the estimate was too low, the group's others get less."""
        if tokens > self._room > 0:
            self._remember(int(self._limit * _AIM * self._room / tokens))

    def refused(self) -> bool:
        """After the server has refused the prompt as too long. False if there is no shorter one."""
        if not (self.budget or self._can_fall_back) or self._refusals == _MAX_REFUSALS:
            return False
        self._refusals += 1
        limit = int(_AFTER_REFUSAL * self._limit)
        if not self._conversation.history:
            self._remember(limit)
        return self._fall_back() or self._shorten(limit)

    def give_way(self, tokens: float) -> bool:
        """Make the prompt this much shorter, if it can be."""
        fit = self._episode.brief.fit
        return bool(fit and self._shorten(self._largest_limit(fit, self.tokens - tokens)))

    @property
    def _rate(self) -> Rate:
        return self._group.rate or Rate.cautious(self._conversation)

    @property
    def _room(self) -> float:
        """An agent that works with tools needs room for their output."""
        return self.budget * (0.6 if len(self._conversation.tools) > 1 else 1)

    @property
    def _can_fall_back(self) -> bool:
        fallback = self._episode.brief.fallback
        return bool(fallback and self._config.mode in fallback.instructions and not self._conversation.history)

    def _choose(self, count: Count) -> None:
        group, fit = self._group, self._episode.brief.fit
        if fit and self.budget and group.limit is None and self.tokens > _AIM * self._room:
            if group.rate is None:
                self._calibrate(fit, count)
            if self.tokens > _AIM * self._room:
                self._remember(self._largest_limit(fit, self._room))
        if group.limit is None:
            return
        if self._fall_back():
            self._choose(count)
        else:
            self._shorten(group.limit)

    def _calibrate(self, fit: Callable[[int], str], count: Count) -> None:
        """What is sampled depends on the rate, so the sample is drawn again if the first one changes that much."""
        group, question = self._group, len(fit(0))
        frame = count_frame(self._conversation, count)
        group.rate, sampled = self._rate, 0
        for _ in range(2):
            text = fit(self._largest_limit(fit, self._room))
            shared = text[: len(text) - question]
            if not frame or abs(len(shared) - sampled) <= 0.1 * len(shared):
                return
            rate = count_rate(self._conversation, count, frame, shared, min(_SAMPLE_TOKENS, self._room / 3))
            if rate is None:
                return
            group.rate, sampled = rate, len(shared)

    def _largest_limit(self, fit: Callable[[int], str], room: float) -> int:
        """The question is only allowed for, so that the outcome is the same whichever one comes first."""
        rate, question = self._rate, len(fit(0))
        room = _AIM * room - rate.tokens(self._template)
        low, high = 0, min(self._limit + question, int(room / rate.per_weight * 5))
        high = 1 << max(high, 1).bit_length()
        while high - low > max(high // 500, 1):
            limit = (low + high) // 2
            text = fit(limit)
            shared = text[: len(text) - question]
            unused = min(limit - len(shared), 2000)  # By the longest question, at most.
            if rate.per_weight * (weight(shared) + unused / 2) <= room:
                low = limit
            else:
                high = limit
        return low

    def _remember(self, limit: int) -> None:
        self._group.limit = min(limit, self._limit, self._group.limit or limit)

    def _shorten(self, limit: int) -> bool:
        episode, fit = self._episode, self._episode.brief.fit
        if not fit or len(text := fit(limit)) >= len(self._text):
            return False
        episode.details.update(episode.brief.details(limit))
        episode.record("note", text=f"the prompt is cut from {len(episode.prompt):,} to {len(text):,} characters")
        self._state(text, limit)
        return True

    def _fall_back(self) -> bool:
        if not self._can_fall_back:
            return False
        assert self._episode.brief.fallback
        self._episode.brief, self._is_fallback = self._episode.brief.fallback, True
        self._episode.record("note", text="the prompt is too long for the model, so the task is put another way")
        self._group = GroupFit()
        self._adopt_brief()
        return True

    def _adopt_brief(self) -> None:
        conversation, config, brief = self._conversation, self._config, self._episode.brief
        # No limit can end an episode of one completion.
        ours = self._episode.instructions if config.mode == "tools" else brief.instructions.get(config.mode, "")
        conversation.system = config.system_prompt.get(self._episode.task.suite, ours)
        conversation.question = brief.question
        conversation.images = brief.images if config.images else ()
        conversation.tools = brief.tools if config.mode == "tools" else ()
        self._state(brief.prompt, len(brief.prompt))

    def _state(self, text: str, limit: int) -> None:
        self._text, self._limit = text, limit
        self._conversation.prompt = self._template.replace("{prompt}", text)
        self._episode.transcript.set_opening(
            self._conversation.system, self._conversation.prompt, self._conversation.images
        )
