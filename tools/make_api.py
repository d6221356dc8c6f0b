"""Write docs/api.md from the docstrings of the names that the package exports: ``python tools/make_api.py``."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import pytest_dsbench

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """\
# Python API

These are the names that `pytest_dsbench` exports, with their docstrings. Anything else in a submodule is
internal, apart from what [Extending](extending.md) lists. [Options](options.md) has the settings, fixtures and
statuses, and [Training](training.md) longer examples.
"""


def page():
    parts = [HEAD, ", ".join(f"[`{name}`](#{name.lower()})" for name in pytest_dsbench.__all__) + "\n"]
    for name in pytest_dsbench.__all__:
        thing = getattr(pytest_dsbench, name)
        parts.append(f"## {name}\n")
        if inspect.isfunction(thing):
            parts.append(f"`{signature(thing)}`\n")
        parts.append(markdown(inspect.getdoc(thing)))
        for member in members(thing) if inspect.isclass(thing) else ():
            parts += [f"### `{signature(member, f'{name}.')}`\n", markdown(inspect.getdoc(member))]
    return "\n".join(parts)


def members(cls):
    """Its own public methods and properties that have a docstring."""
    own = (member for name, member in vars(cls).items() if not name.startswith("_"))
    return [m for m in own if (inspect.isfunction(m) or isinstance(m, property)) and m.__doc__]


def signature(member, owner=""):
    """From the source, which reads the same on every version of Python."""
    if isinstance(member, property):
        return owner + member.fget.__name__
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(member))).body
    arguments = re.sub(r"^self(, /)?(, )?", "", ast.unparse(node.args))
    start = "await " * isinstance(node, ast.AsyncFunctionDef)
    return f"{start}{owner}{node.name}({arguments.replace('=', ' = ')})" + (
        f" -> {ast.unparse(node.returns)}" if node.returns else ""
    )


def markdown(docstring):
    text, *sections = re.split(r"^(\w+):\n", docstring, flags=re.MULTILINE)
    parts = [text.strip()]
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif title in ("Args", "Attributes", "Raises"):
            rows = [" ".join(entry.split()).replace("|", r"\|").split(": ", 1) for entry in re.split(r"\n(?=\S)", body)]
            heading = {"Args": "Argument", "Attributes": "Attribute"}.get(title, title)
            parts.append("\n".join([f"| {heading} | |", "|---|---|", *(f"| `{n}` | {about} |" for n, about in rows)]))
        else:
            parts.append(f"{title}: {body}")
    return "\n\n".join(parts).replace("```", "\0").replace("``", "`").replace("\0", "```") + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
