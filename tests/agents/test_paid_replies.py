"""A restarted program gets an old reply only while its commands say what they said."""

from types import SimpleNamespace

import pytest

from pytest_dsbench.providers.dialects import Reply, ToolResult
from pytest_dsbench.providers.paid_replies import PaidReplies, Request


def request(printed):
    dialect = SimpleNamespace(results=lambda body: [ToolResult("call", printed)])
    return Request.of(SimpleNamespace(dialect=dialect, streams=False), {"messages": [printed]})


@pytest.mark.parametrize(("printed", "fits"), [("saved 9f3a in 0.7 s", True), ("No space left on device", False)])
def test_a_reply_is_given_again_only_after_the_same_words(printed, fits):
    paid, reply = PaidReplies(), Reply("Done.")
    paid.add(request("saved 12bc in 0.2 s"), reply)
    paid.rewind()
    assert (paid.take(request(printed)) is reply) == fits


@pytest.mark.parametrize("form", ["Process exited with code {}", "Exit Code: {}", '"exit_code": {}', "<returncode>{}<"])
def test_a_command_that_fails_silently_only_the_second_time_gets_no_old_reply(form):
    paid, reply = PaidReplies(), Reply("Done.")
    paid.add(request(form.format(0)), reply)
    paid.rewind()
    assert [paid.take(request(form.format(code))) for code in (137, 0)] == [None, reply]
