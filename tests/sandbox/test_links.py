"""A link that is closed while another thread reads from it."""

import os
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from pytest_dsbench.sandbox.docker import ContainerLink
from pytest_dsbench.sandbox.local import ProcessLink


def to_a_container(stack):
    ours, theirs = socket.socketpair()
    stack.enter_context(theirs)
    engine = SimpleNamespace(attach_socket=lambda *_: ours, start=id, remove_container=lambda *_, **__: None)
    link = ContainerLink(engine, "container", {})
    link.start()
    return link, ours.fileno()


def to_a_process(stack):
    link = ProcessLink(["cat"], {}, os.environ)
    return link, link._process.stdout.fileno()


@pytest.mark.parametrize("connect", [to_a_container, to_a_process])
def test_its_descriptor_is_not_freed_under_the_reader(connect, monkeypatch):
    """The next connection would get the same number, and the reader would wait on that or take its bytes."""
    reading, closed = threading.Event(), threading.Event()

    def slowly(function):
        def call(*arguments):
            if threading.current_thread() is not threading.main_thread():
                reading.set()
                closed.wait(60)
            return function(*arguments)

        return call

    monkeypatch.setattr("select.poll", slowly(select.poll))
    monkeypatch.setattr(socket.socket, "recv", slowly(socket.socket.recv))

    def read():
        with suppress(EOFError):
            return link.receive(1, 60)

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        link, descriptor = connect(stack)
        reader = threads.submit(read)
        reading.wait(60)
        link.close()
        is_open = os.path.exists(f"/proc/self/fd/{descriptor}")
        closed.set()
        assert (is_open, reader.result() or b"") == (True, b"")
        assert not os.path.exists(f"/proc/self/fd/{descriptor}")
