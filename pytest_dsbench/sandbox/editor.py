"""The file tools. They work on bytes and never through a shell's quoting, so any text and path is exact."""

import re
import shlex
from functools import partial

from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.records import Tool, ToolOutput
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.tools import tool
from pytest_dsbench.sandbox.pictures import is_image, view_image

MAX_FILE_BYTES = 32 << 20
VIEW_LINES = 200
"""What ``view`` shows when it is given no end."""
_MOST_LINES = 20_000
_PATH = ("string", "The file's path, absolute or from the working folder.")


def file_tools(sandbox: Sandbox) -> tuple[Tool, ...]:
    return (
        tool(
            "view",
            "Show a text file with line numbers, or an image, or list a folder. "
            f"Without end, it shows {VIEW_LINES} lines.",
            partial(view, sandbox),
            optional=("start", "end"),
            path=_PATH,
            start=("integer", "The first line to show, counted from 1."),
            end=("integer", "The last line to show, or -1 for the file's last."),
        ),
        tool(
            "str_replace",
            "Replace one piece of a file's text.",
            partial(str_replace, sandbox),
            path=_PATH,
            old_str=("string", "The exact text to replace, white space included. It must occur exactly once."),
            new_str=("string", "What takes its place, which may be empty."),
        ),
        tool(
            "insert",
            "Insert whole lines into a file.",
            partial(insert, sandbox),
            path=_PATH,
            start=("integer", "The number that the first new line gets: 1 is the top, one past the last line appends."),
            content=("string", "The lines to insert."),
        ),
        tool(
            "create",
            "Write a file, replacing any that is there, and make the folders above it.",
            partial(create, sandbox),
            path=_PATH,
            content=("string", "The file's whole text."),
        ),
    )


def view(sandbox: Sandbox, path: str, start: int = 1, end: int | None = None) -> str | ToolOutput:
    if start < 1:
        raise ToolError(f"start is {start}, but lines are counted from 1")
    if end is not None and end != -1 and end < start:
        raise ToolError(f"end ({end}) is before start ({start})")
    last = start + VIEW_LINES - 1 if end is None else start + _MOST_LINES - 1
    last = last if end in (None, -1) else min(last, end)
    try:
        data = sandbox.read(path, MAX_FILE_BYTES)
    except ToolError as refusal:
        return _view_in_place(sandbox, path, start, last, refusal)
    if is_image(path, data):
        return view_image(sandbox, path)
    if b"\0" in data[:8192]:
        raise ToolError(f"{path} is not a text file; it has {len(data):,} bytes")
    count = _line_count(data)
    if not count:
        return f"[{path} is empty]"
    if start > count:
        raise ToolError(f"start is {start}, but {path} has {count:,} lines")
    last = min(last, count)
    text = _numbered(data[_offset(data, start) : _offset(data, last + 1)].decode(errors="replace"), start)
    return text if last in (count, end) else f"{text}\n[lines {start:,} to {last:,} of {count:,}]"


def str_replace(sandbox: Sandbox, path: str, old_str: str, new_str: str) -> str:
    if not old_str:
        raise ToolError("old_str is empty; use insert or create to add text")
    data, old, new = sandbox.read(path, MAX_FILE_BYTES), _encoded(old_str), _encoded(new_str)
    if old not in data and b"\r\n" in data:  # ``view`` does not show carriage returns.
        old, new = _with_crlf(old), _with_crlf(new)
    if (first := data.find(old)) < 0:
        raise ToolError(f"old_str does not occur in {path}; view the file and copy the text with its white space")
    line = data.count(b"\n", 0, first) + 1
    if (second := data.find(old, first + 1)) >= 0:
        other = data.count(b"\n", 0, second) + 1
        raise ToolError(
            f"old_str occurs {max(data.count(old), 2):,} times in {path}, first at lines {line:,} and {other:,}; "
            "add surrounding text so that it occurs once"
        )
    sandbox.write(path, data[:first] + new + data[first + len(old) :])
    return f"Replaced the text at line {line:,} of {path}."


def insert(sandbox: Sandbox, path: str, start: int, content: str) -> str:
    data, new = sandbox.read(path, MAX_FILE_BYTES), _encoded(content)
    count = _line_count(data)
    if not 1 <= start <= count + 1:
        raise ToolError(f"start is {start}, but {path} has {count:,} lines; give 1 (the top) to {count + 1} (the end)")
    offset = _offset(data, start)
    if not new.endswith(b"\n"):
        new += b"\n"
    added = new.count(b"\n")
    if offset and not data[:offset].endswith(b"\n"):
        new = b"\n" + new
    if data.count(b"\r\n") == data.count(b"\n") > 0:
        new = _with_crlf(new)
    sandbox.write(path, data[:offset] + new + data[offset:])
    return f"Inserted {added:,} line{'s' * (added != 1)} at line {start:,} of {path}."


def create(sandbox: Sandbox, path: str, content: str) -> str:
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder; give a file's path")
    sandbox.write(path, data := _encoded(content))
    return f"Wrote {len(data):,} bytes to {path}."


def _view_in_place(sandbox: Sandbox, path: str, start: int, last: int, refusal: ToolError) -> str:
    """A folder, or a file too large to bring out. Both have passed the sandbox's check of the path."""
    quoted = shlex.quote(path if path.startswith("/") else f"./{path}")
    if str(refusal).endswith("it is a folder"):
        return sandbox.run(f"ls -ApL {quoted}").output.rstrip("\n") or f"[{path} is an empty folder]"
    if is_image(path, b"") or not str(refusal).endswith(f"the limit is {MAX_FILE_BYTES:,}"):
        raise refusal
    if not (lines := sandbox.run(f"head -n {last} {quoted} | tail -n +{start}").output):
        raise ToolError(f"start is {start}, but {path} has fewer lines")
    return f"{_numbered(lines, start)}\n[the file is over {MAX_FILE_BYTES >> 20} MB, so its lines were not counted]"


def _numbered(text: str, start: int) -> str:
    lines = (line.removesuffix("\r") for line in text.removesuffix("\n").split("\n"))
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, start))


def _line_count(data: bytes) -> int:
    return data.count(b"\n") + bool(data and not data.endswith(b"\n"))


def _offset(data: bytes, line: int) -> int:
    """Where that line starts, or the file's end."""
    offset = 0
    for _ in range(line - 1):
        offset = data.find(b"\n", offset) + 1 or len(data)
    return offset


def _with_crlf(data: bytes) -> bytes:
    return re.sub(rb"\r?\n", b"\r\n", data)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as problem:
        raise ToolError(
            f"the text holds {text[problem.start]!a}, half of a character, which UTF-8 cannot store"
        ) from None
