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

The names that `pytest_dsbench` exports. Anything else is internal, apart from what [Extending](extending.md) lists.
[Agents](agents.md#python-agents), [Training](training.md) and [Episodes](serve.md#plain-python) have examples.
"""


def page():
    parts = [HEAD]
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
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^self(, /)?(, )?", "", ast.unparse(node.args))
    start = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    returned = ast.unparse(node.returns)
    end = "" if returned == "None" else f" -> {returned}"
    return f"{start}{owner}{node.name}({arguments}){end}"


def markdown(docstring):
    """Without its examples, as the guides have longer ones."""
    text, *sections = re.split(r"^(\w+):\n", docstring, flags=re.MULTILINE)
    parts = [text.strip()]
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title in ("Args", "Attributes", "Raises"):
            entries = [" ".join(entry.split()).split(": ", 1) for entry in re.split(r"\n(?=\S)", body)]
            verb = "Raises " if title == "Raises" else ""
            parts.append("\n".join(f"- {verb}`{name}`: {about}" for name, about in entries))
        elif title != "Example":
            parts.append(f"{title}: {body}")
    return "\n\n".join(parts).replace("``", "`") + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
