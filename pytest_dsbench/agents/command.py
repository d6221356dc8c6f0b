"""An agent that is a program: it runs in the task's sandbox and leaves its answer in a file."""

import os
import shlex
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from pathlib import Path

from pytest_dsbench.agents.config import CommandConfig, own_limits
from pytest_dsbench.core.episode import MAX_ANSWER_CHARACTERS, Episode
from pytest_dsbench.core.errors import AgentError, SettingsError, Status, ToolError
from pytest_dsbench.core.records import Tool
from pytest_dsbench.core.sandbox import Finished
from pytest_dsbench.core.tools import is_path
from pytest_dsbench.providers.config import expanded
from pytest_dsbench.util.text import keep_named_secrets, one_line, redact

PROMPT_FILE = "prompt.md"
_CANNOT_START = (126, 127)
_HASHED_FILES = 1000
_HASHED_BYTES = 1 << 20


class CommandAgent:
    needs_sandbox = True
    ends_itself = True

    def __init__(self, config: CommandConfig, path: Path, private: Sequence[Path]) -> None:
        """``private`` are the folders that hold answers."""
        self._config = config
        self._mounts = {name: (path.parent / Path(p).expanduser()).resolve() for name, p in config.mounts.items()}
        keep_named_secrets(config.env)
        for name, source in self._mounts.items():
            if not (source.is_file() or source.is_dir()):
                raise SettingsError(f"{path}: mounts: {name} names {source}, which is no file or folder.")
            for folder in map(Path.resolve, private):
                if folder.is_relative_to(source) or source.is_relative_to(folder):
                    raise SettingsError(f"{path}: mounts: {name} would show the agent the answers in {folder}.")

    @property
    def digest(self) -> str:
        """Of the file and of what it mounts, which is usually the program."""
        total = sha256(self._config.digest(without={"mounts"}).encode())
        for name, source in sorted(self._mounts.items()):
            for file in islice(_files(source), _HASHED_FILES):
                size = file.stat().st_size
                total.update(ascii((name, str(file.relative_to(source)), size)).encode())
                total.update(file.read_bytes() if size <= _HASHED_BYTES and os.access(file, os.R_OK) else b"")
        return total.hexdigest()[:12]

    def check(self) -> None:
        expanded(self._config.env)

    def __call__(self, episode: Episode) -> None:
        episode.prefer_limits(own_limits(self._config))
        final = next(tool for tool in episode.tools if tool.final)
        answer = self._config.answer.get(episode.task.suite, "submission.csv" if is_path(final) else "answer.txt")
        self._judge_exit(episode, self._run(episode, self._prompt(episode, final, answer), answer))
        with episode.clock.paused():  # The command ended in time, however little was left.
            episode.excuse(max(0.0, 0.001 - episode.seconds_left))
            self._submit(episode, final, answer)

    @staticmethod
    def _submit(episode: Episode, final: Tool, answer: str) -> None:
        argument = final.parameters["required"][0]
        try:
            if is_path(final):
                outcome = episode.call(final.name, **{argument: answer})
            else:
                text = episode.sandbox.read(answer, 4 * MAX_ANSWER_CHARACTERS).decode("utf-8-sig", errors="replace")
                if not text.strip():
                    episode.fail(Status.NO_ANSWER, f"the command left {answer} empty")
                outcome = episode.call(final.name, **{argument: text})
        except ToolError as problem:
            outcome = str(problem)
        if not episode.finished:
            status = Status.NO_ANSWER if "No such file" in outcome else Status.INVALID
            episode.fail(status, f"the command left no usable answer: {outcome.removeprefix('error: ')}")

    def _prompt(self, episode: Episode, final: Tool, answer: str) -> str:
        suite, argument = episode.task.suite, final.parameters["required"][0]
        handing_in = f"Use your own tools in place of any named here. In place of calling {final.name}, "
        if is_path(final):
            handing_in += f"leave your file at {answer}."
        else:
            about = final.parameters["properties"][argument]["description"]
            handing_in += f"write your {argument} to the file {answer}. {about}"
        system = self._config.system_prompt.get(suite, f"{episode.brief.instructions.get('tools', '')}\n{handing_in}")
        task = self._config.user_prompt.get(suite, "{prompt}").replace("{prompt}", episode.prompt)
        if episode.images:
            task += "\n\nThe task's images are " + ", ".join(_image_path(image.name) for image in episode.images) + "."
        episode.restate(system, task, episode.images)
        return f"{system}\n\n{task}".lstrip("\n")

    def _run(self, episode: Episode, prompt: str, answer: str) -> Finished:
        config, sandbox = self._config, episode.sandbox
        ours = {"DSBENCH_PROMPT": PROMPT_FILE, "DSBENCH_ANSWER": answer}
        ours |= {"DSBENCH_SUITE": episode.task.suite, "DSBENCH_TASK": episode.task.id}
        episode.begin_turn()
        seconds = episode.seconds_left
        # The sandbox holds the command to its time, and does not charge it for waiting for a CPU.
        with episode.waiting():
            sandbox.grant(env=ours | expanded(config.env), inputs=self._mounts, network=config.network)
            sandbox.write(PROMPT_FILE, prompt.encode(errors="replace"))
            for image in episode.images:
                sandbox.write(_image_path(image.name), image.data)
            folder = shlex.quote(os.path.dirname(answer) or ".")
            episode.record("tool_call", name="command", arguments={"command": config.command})
            finished = sandbox.run(f"mkdir -p -- {folder}; exec <{PROMPT_FILE}\n{config.command}", seconds)
            episode.record("tool_result", name="command", text=finished.output)
        return finished

    @staticmethod
    def _judge_exit(episode: Episode, finished: Finished) -> None:
        if finished.limit is Status.TIMEOUT:
            episode.time_out()
        if finished.limit:
            episode.fail(finished.limit, f"the command {episode.sandbox.limits.explain(finished.limit)}")
        if finished.exit_code:
            # Its own model may have been down, and then a file that it left is only a draft.
            last_words = one_line(redact(finished.output).strip()[-250:]) or "it printed nothing"
            message = f"the command ended with exit code {finished.exit_code}: {last_words}"
            if fatal := finished.exit_code in _CANNOT_START:
                message += ". A program that the sandbox lacks must be listed under mounts, and be executable."
            raise AgentError(message, fatal=fatal)


def _image_path(name: str) -> str:
    return f"images/{Path(name).name}"


def _files(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
    for folder, folders, names in os.walk(source):
        folders[:] = sorted(name for name in folders if name not in (".git", "__pycache__"))
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))
