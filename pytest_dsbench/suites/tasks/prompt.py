"""What an agent is told of a task."""

from collections.abc import Mapping
from pathlib import Path

from pytest_dsbench.extend import (
    MAX_OUTPUT_FILES,
    MAX_OUTPUT_MB,
    Brief,
    Sandbox,
    Submission,
    bash_tool,
    file_tools,
    tool,
)

PROMPT_VERSION = 1
_SHOWN_FILES = 30
_INSTRUCTIONS = {
    "tools": (
        "You are a data scientist. Use the tools to do the task. Leave any files that it asks for in output/, and "
        "check them. Then call answer once."
    )
}
_ANSWER = tool(
    "answer",
    "Hand in your answer, and the files in output/. This ends the episode, and you will not see the outcome.",
    lambda answer: Submission(answer),
    final=True,
    answer=("string", "The value or the text that is asked for, with no working. If only files are, say done."),
)
_RECALC = (
    " openpyxl does not calculate: `python -m recalc book.xlsx` stores the results of a workbook's formulas in it."
)


def brief_for(text: str, inputs: Mapping[str, Path], sandbox: Sandbox, libraries: str, *, has_recalc: bool) -> Brief:
    """``libraries`` says what the sandbox holds. It is in the prompt, as a server lists the same tools for all."""
    parts = [text, "# Your sandbox", libraries + _RECALC if has_recalc else libraries]
    if inputs:
        parts.append(f"These are in your working folder, read-only:\n\n{_listing(inputs)}")
    parts.append(
        "The files that you leave in output/ are handed in with your answer: regular files only, "
        f"and at most {MAX_OUTPUT_FILES:,} with {MAX_OUTPUT_MB} MB in all."
    )
    bash = bash_tool(sandbox, "The working folder has output/, and any data is in input/.")
    return Brief("\n\n".join(parts), (bash, *file_tools(sandbox), _ANSWER), instructions=_INSTRUCTIONS)


def _listing(inputs: Mapping[str, Path]) -> str:
    if "" in inputs:
        inputs = {path.name: path for path in inputs[""].iterdir()}
    lines = []
    for name, path in sorted(inputs.items())[:_SHOWN_FILES]:
        if path.is_dir():
            lines.append(f"- input/{name}/: a folder")
        else:
            size = path.stat().st_size
            lines.append(f"- input/{name}: " + (f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size:,} bytes"))
    if len(inputs) > _SHOWN_FILES:
        lines.append(f"- and {len(inputs) - _SHOWN_FILES:,} more in input/")
    return "\n".join(lines)
