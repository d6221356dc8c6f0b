"""Calls an agent, plain or ``async``, and ends the call if a user's code hangs past its deadline."""

import ctypes
import inspect
import signal
import threading
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import AgentError, EpisodeOver
from pytest_dsbench.engine.contention import TimedCoroutine, charging_cpu_only, cpu_clock
from pytest_dsbench.util.threads import background, once, spawn

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# An agent that calls its tools ends itself on time. This is for agents that hang, so it comes later.
_GRACE_SECONDS = 2.0
_LIMITS_OF_WAITING = 3
"""An agent that has waited this many times its time limit may hang."""
_WAITS_A_CPU_SECOND = 20
"""Further seconds of waiting are allowed, so that a busy loop on a crowded machine still reaches its limit."""
_LOOP_THREAD = "dsbench-agents"


def on_event_loop() -> bool:
    return threading.current_thread().name == _LOOP_THREAD


def call_agent(agent: DeclaredAgent, episode: Episode, *, own_thread: bool) -> object:
    """The agent's reply. A plain function can be ended only on its ``own_thread``, or on the main one."""
    if not agent.runs_on_host:
        with episode.clock.current():
            return agent(episode)
    if own_thread:
        reply = _call_on_thread(agent, episode)
    else:
        with episode.clock.current(), charging_cpu_only(episode, cpu_clock()), _alarm(episode):
            reply = agent(episode)
    return _call_on_loop(reply, episode) if inspect.isawaitable(reply) else reply


def _call_on_thread(agent: DeclaredAgent, episode: Episode) -> object:
    thread = ctypes.c_ulong()

    def call() -> object:
        thread.value = threading.get_ident()
        with episode.clock.current(), charging_cpu_only(episode, cpu_clock()):
            return agent(episode)

    def interrupt() -> None:
        """A loop in Python would slow every other episode for the rest of the run. A blocked call is left alone."""
        episode.call("")  # Returns once no tool is running, and from then on none can.
        if not future.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))

    future = spawn(call)
    try:
        return _await_reply(future, episode)
    finally:
        if not future.done():
            background(interrupt)


def _call_on_loop(reply: Awaitable[object], episode: Episode) -> object:
    """All agents share one event loop, as the clients and locks that they share need."""
    import asyncio

    timed = TimedCoroutine(reply)

    async def call() -> object:
        try:
            with episode.clock.current():
                return await timed
        except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:  # The first two would end the loop.
            raise AgentError(f"the agent raised {error!r}") from None

    with charging_cpu_only(episode, lambda: timed.cpu_seconds()):
        future = asyncio.run_coroutine_threadsafe(call(), _event_loop())
        try:
            return _await_reply(future, episode)
        finally:
            future.cancel()


def _await_reply(future: Future[object], episode: Episode) -> object:
    while not wait([future], min(_check_deadline(episode), 5)).done:
        pass
    return future.result()


def _check_deadline(episode: Episode) -> float:
    """Gives the seconds until the next check."""
    left = episode.seconds_left + _GRACE_SECONDS
    if left <= 0:
        episode.time_out()
    allowed = _LIMITS_OF_WAITING * episode.limits.seconds + _WAITS_A_CPU_SECOND * episode.cpu_seconds
    patience = allowed + _GRACE_SECONDS - episode.idle_seconds
    if patience <= 0:
        _give_up_waiting(episode)
    return min(max(min(left, patience), 0.5), 86400)


def _give_up_waiting(episode: Episode) -> NoReturn:
    """An error and no failure, because the agent may be waiting for a slow server."""
    episode.check_time()
    problem = AgentError(
        f"the agent has waited {episode.idle_seconds:,.0f} seconds outside its tools, so it hangs or its model is slow."
        " Call the model through episode.model, whose waits have no limit, or raise --dsbench-max-seconds"
    )
    episode.abort(problem)
    raise EpisodeOver(problem.status, str(problem))  # The agent's own retry loop could swallow an outage.


@contextmanager
def _alarm(episode: Episode) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, _check_deadline(episode))

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        ring()
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@once
def _event_loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop
