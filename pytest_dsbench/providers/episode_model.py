"""``episode.model``: the run's model, for a Python agent."""

import socket
import threading
from contextlib import suppress
from functools import partial

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import AgentError, Status
from pytest_dsbench.core.replies import without_thoughts
from pytest_dsbench.providers.bridge import Bridge
from pytest_dsbench.providers.cuts import is_far_below
from pytest_dsbench.providers.dialects import Conversation, Reply
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.meter import Meter
from pytest_dsbench.providers.model import Model, ModelError
from pytest_dsbench.util.threads import background, spawn


class EpisodeModel:
    """A ``MeteredModel``. Its address is a bridge on the host's loopback, which opens at first use."""

    def __init__(self, model: Model, episode: Episode) -> None:
        self._model, self._episode = model, episode
        self._meter = Meter(model, episode)
        self._bridge = Bridge(self._meter, is_for_program=False)
        self._listener: socket.socket | None = None
        self._closed = False
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._model.config.model

    @property
    def api_key(self) -> str:
        return self._bridge.key

    @property
    def base_url(self) -> str:
        with self._lock:
            if self._closed:
                raise AgentError("the episode is over, so its model has no address")
            if not self._listener:
                self._listener = socket.create_server(("127.0.0.1", 0))
                background(partial(self._accept, self._listener))
            return next(iter(self._bridge.variables(self._listener.getsockname()[1]).values()))

    def ask(self, prompt: str, *, system: str = "") -> str:
        episode, conversation = self._episode, Conversation(system, prompt, epoch=self._episode.epoch)
        if system:
            episode.record("system", text=system)
        episode.record("user", text=prompt)
        try:
            reply = self._meter.turn(partial(self._model.ask, conversation))
        except ModelError as error:
            if error.kind is Kind.CONTEXT:
                episode.fail(Status.CONTEXT_LIMIT, f"the input is too long for {error}")
            episode.abort(error)
            raise
        read = reply.usage.input_tokens or 0
        if is_far_below(read, prompt):
            episode.fail(Status.CONTEXT_LIMIT, f"the input is too long for the server, which read only {read:,} tokens")
        self._fail_if_truncated(reply)
        return without_thoughts(reply.text)

    async def aask(self, prompt: str, *, system: str = "") -> str:
        import asyncio

        return await asyncio.wrap_future(spawn(partial(self.ask, prompt, system=system)))

    def check_last_request(self) -> None:
        self._bridge.check_last_request()
        self._fail_if_truncated(self._meter.last_reply)

    def _fail_if_truncated(self, reply: Reply | None) -> None:
        if reply and reply.is_truncated:
            self._episode.fail(Status.TRUNCATED, "the model's reply was truncated, before it gave an answer")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._listener:
                with suppress(OSError):  # On Linux, closing alone would not wake the thread that accepts.
                    self._listener.shutdown(socket.SHUT_RDWR)
                self._listener.close()
        self._bridge.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                background(partial(self._serve, listener.accept()[0]))

    def _serve(self, connection: socket.socket) -> None:
        def send(data: bytes) -> None:
            with suppress(OSError):  # A client that has gone does not undo its request.
                connection.sendall(data)

        with connection, connection.makefile("rb") as incoming:
            self._bridge.serve(incoming, send)
