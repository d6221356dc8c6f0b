"""A Python process whose variables last from cell to cell. It is stopped between cells."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pytest_dsbench.sandbox.inside.parents import memory_file
from pytest_dsbench.sandbox.inside.processes import cpu_seconds
from pytest_dsbench.sandbox.inside.watch import Stream, Watch

_PROGRAM = """
def serve():
    import ast, itertools, linecache, os, socket, sys, traceback

    control, names, pid = socket.socket(fileno=int(sys.argv.pop())), globals(), os.getpid()
    control.set_inheritable(False)
    for number in itertools.count(1):
        with open(socket.recv_fds(control, 1, 1)[1][0], encoding="utf-8") as file:
            source, name, failed = file.read(), f"<cell {number}>", False
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        try:
            tree = compile(source, name, "exec", ast.PyCF_ONLY_AST)
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, name, "exec"), names)
            if last:
                sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), names))
        except BaseException as error:
            failed = True
            traceback.print_exception(error.with_traceback(error.__traceback__.tb_next), file=sys.__stderr__)
        if os.getpid() != pid:
            os._exit(failed)
        control.send(b"1" if failed else b"0")

globals().pop("serve")()
"""


class CellWatch(Watch):
    def cell(self, pid: int, done: int, stream: Stream) -> str | None:
        """Wait for a cell's end or a limit. Earlier cells' CPU time is not charged again."""
        self.cpu = {pid: cpu_seconds(pid)}
        return self._wait(done, [stream]) or self._disk()


class Notebook:
    def __init__(self, setup: Mapping[str, Any], confine: Callable[[], None]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._output, their_output = os.pipe()
        self.process = subprocess.Popen(
            [setup["python"], "-u", "-c", _PROGRAM, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=their_output,
            stderr=their_output,
            pass_fds=[theirs.fileno()],
            env=setup["env"],
            start_new_session=True,
            preexec_fn=confine,
        )
        theirs.close()
        os.close(their_output)

    def run(self, code: bytes, watch: CellWatch) -> tuple[str | None, int | None, Stream]:
        """The limit that the cell passed, whether it raised (``None`` if the process is lost), and its output."""
        stream, cell = Stream(os.dup(self._output)), memory_file(code)
        self.process.send_signal(signal.SIGCONT)
        with suppress(OSError):
            socket.send_fds(self._control, [b"c"], [cell])
        os.close(cell)
        if limit := watch.cell(self.process.pid, self._control.fileno(), stream):
            return limit, None, stream
        answer = b""
        with suppress(OSError):
            answer = self._control.recv(1)
        self.process.send_signal(signal.SIGSTOP)
        return None, int(answer == b"1") if answer else None, stream

    def end(self) -> int:
        self.process.kill()
        self._control.close()
        os.close(self._output)
        return self.process.wait()
