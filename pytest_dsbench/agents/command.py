"""An agent that is a program: it runs in the task's sandbox and leaves its answer in a file."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from pathlib import Path

from pytest_dsbench.agents.config import CommandConfig, own_limits
from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import MAX_ANSWER_CHARACTERS, Episode
from pytest_dsbench.core.errors import AgentError, SettingsError, Status, ToolError
from pytest_dsbench.core.records import Progress, Submission, Tool
from pytest_dsbench.core.sandbox import Finished
from pytest_dsbench.core.tools import is_path
from pytest_dsbench.providers.config import expanded
from pytest_dsbench.sandbox.programs import BINS, Packages, ensure_installed
from pytest_dsbench.sandbox.tools import about_sandbox
from pytest_dsbench.util.secrets import keep_named_secrets, redact
from pytest_dsbench.util.text import one_line

PROMPT_FILE = "prompt.md"
MAX_KEPT_BYTES = 32 << 20
_INSTALLED = ".agent"
_CANNOT_START = (126, 127)
_HASHED_FILES = 1000
_HASHED_BYTES = 1 << 20


class CommandAgent(DeclaredAgent):
    needs_sandbox = True

    def __init__(self, config: CommandConfig, path: Path, private: Sequence[Path]) -> None:
        """``private`` are the folders that hold answers."""
        self._config, self.limits = config, own_limits(config)
        self._mounts = {name: (path.parent / Path(p).expanduser()).resolve() for name, p in config.mounts.items()}
        install = config.install
        self.packages = install and Packages(tuple(install.npm), tuple(install.pip), tuple(install.conda))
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
        total = sha256(self._config.digest(without={"mounts", "model", "keep"}).encode())
        total.update(str(self.packages or "").encode())
        for name, source in sorted(self._mounts.items()):
            for file in islice(_files(source), _HASHED_FILES):
                size = file.stat().st_size
                total.update(ascii((name, str(file.relative_to(source)), size)).encode())
                total.update(file.read_bytes() if size <= _HASHED_BYTES and os.access(file, os.R_OK) else b"")
        return total.hexdigest()[:12]

    def check(self) -> None:
        expanded(self._config.env)

    def prepare(self, progress: Progress) -> dict[str, Path]:
        """Install what the program needs. Gives all that its sandbox must show."""
        return self._mounts | ({_INSTALLED: ensure_installed(self.packages, progress)} if self.packages else {})

    def __call__(self, episode: Episode) -> None:
        self._set_limits(episode)
        final = next(tool for tool in episode.tools if tool.final)
        answer = self._config.answer.get(episode.task.suite, "submission.csv" if is_path(final) else "answer.txt")
        prompt = self._prompt(episode, final, answer)
        episode.check_stop()
        with episode.clock.paused():
            script = self._set_up(episode, prompt, answer)
        with episode.in_call():  # A fixture that wraps this agent makes it a Python agent, whose waits are free.
            self._run_script(episode, script, final, answer)

    def _set_limits(self, episode: Episode) -> None:
        """A suite's default for tokens is meant for the task, so the program's own prompt comes on top of it."""
        episode.prefer_limits(self.limits)
        if self._config.overhead_tokens and "tokens" not in self.limits:
            overhead = episode.limits.turns * self._config.overhead_tokens
            episode.prefer_limits({"tokens": episode.limits.tokens + overhead})

    def _run_script(self, episode: Episode, script: str, final: Tool, answer: str) -> None:
        episode.begin_turn()
        episode.record("tool_call", name="command", arguments={"command": self._config.command})
        finished = episode.sandbox.run(script, episode.seconds_left)
        episode.record("tool_result", name="command", text=finished.output)
        with episode.clock.paused():
            self._keep_files(episode)
            self._judge_exit(episode, finished)
            if lack := self._submit(episode, final, answer):
                self._submit_outputs(episode, lack)

    @staticmethod
    def _submit_outputs(episode: Episode, lack: str) -> None:
        """Where a task takes files, they are an answer without any text."""
        if not episode.sandbox.has_output:
            episode.fail(Status.NO_ANSWER, lack)
        episode.submit(Submission(""))

    @staticmethod
    def _submit(episode: Episode, final: Tool, answer: str) -> str | None:
        """Says so if the command left no answer at all."""
        # The command ended in time, however little was left.
        episode.clock.exclude(max(0.0, 0.001 - episode.seconds_left))
        argument = final.parameters["required"][0]
        try:
            if is_path(final):
                outcome = episode.call(final.name, **{argument: answer})
            else:
                text = episode.sandbox.read(answer, 4 * MAX_ANSWER_CHARACTERS).decode("utf-8-sig", errors="replace")
                if not text.strip():
                    return f"the command left {answer} empty"
                outcome = episode.call(final.name, **{argument: text})
        except ToolError as problem:
            outcome = str(problem)
        if episode.finished:
            return None
        message = f"the command left no usable answer: {outcome.removeprefix('error: ')}"
        if "No such file" not in outcome:
            episode.fail(Status.INVALID, message)
        return message

    def _prompt(self, episode: Episode, final: Tool, answer: str) -> str:
        suite, argument = episode.task.suite, final.parameters["required"][0]
        handing_in = "Use your own tools in place of any named here. "
        handing_in += f'In place of calling {final.name} ("{final.description}"), '
        if is_path(final):
            handing_in += f"leave your file at {answer}."
        else:
            about = final.parameters["properties"][argument]["description"]
            handing_in += f"write your {argument} to the file {answer}. {about}"
        system = self._config.system_prompt.get(suite, f"{episode.brief.instructions.get('tools', '')}\n{handing_in}")
        if system:  # An empty one asks for the bare task.
            system += f"\n{self._conditions(episode)}"
        task = self._config.user_prompt.get(suite, "{prompt}").replace("{prompt}", episode.prompt)
        if episode.images:
            task += "\n\nThe task's images are " + ", ".join(_image_path(image.name) for image in episode.images) + "."
        episode.transcript.set_opening(system, task, episode.images)
        return f"{system}\n\n{task}".lstrip("\n")

    def _conditions(self, episode: Episode) -> str:
        """What the sandbox holds, and the limits. The program never sees the tools that would tell it."""
        brief, sandbox, limits = episode.brief, episode.sandbox.limits, episode.limits
        # A brief that gives the data as text has no bash tool, but its sandbox is that of its fallback.
        contents = about_sandbox([*brief.tools, *(brief.fallback.tools if brief.fallback else ())])
        allowance = limits.describe() if self._config.model else f"You have {limits.seconds:g} seconds in all."
        return (
            f"{contents} A command may take {sandbox.seconds:g} seconds. You and your commands share "
            f"{sandbox.memory_mb} MB of memory, and needing more ends the episode. {allowance}"
        ).lstrip()

    def _variables(self, episode: Episode) -> dict[str, str]:
        ours = {"DSBENCH_PROMPT": PROMPT_FILE, "DSBENCH_SUITE": episode.task.suite, "DSBENCH_TASK": episode.task.id}
        ours["DSBENCH_COMMAND_SECONDS"] = str(math.ceil(episode.sandbox.limits.seconds))
        if self.packages and self.packages.from_conda:
            ours["OPENSSL_CONF"] = "/dev/null"  # Else node looks where it was installed, and ends if it may not.
        return ours | ({"DSBENCH_INSTALL": f"$INPUT/{_INSTALLED}"} if self.packages else {})

    def _set_up(self, episode: Episode, prompt: str, answer: str) -> str:
        """Gives the script to run."""
        config, sandbox = self._config, episode.sandbox
        env = self._variables(episode) | {"DSBENCH_ANSWER": answer} | expanded(config.env)
        sandbox.grant(env=env, inputs=self.prepare(lambda line: None), network=config.network)
        sandbox.write(PROMPT_FILE, prompt.encode(errors="replace"))
        for image in episode.images:
            sandbox.write(_image_path(image.name), image.data)
        opening = f"mkdir -p -- {shlex.quote(os.path.dirname(answer) or '.')}; exec <{PROMPT_FILE}"
        if self.packages:  # After the task's Python, and before the system's node.
            opening += '; PATH="${PATH%%:*}:' + "".join(f"$DSBENCH_INSTALL/{name}:" for name in BINS) + '${PATH#*:}"'
        return f"{opening}\n{config.command}"

    def _keep_files(self, episode: Episode) -> None:
        for path in self._config.keep:
            try:
                episode.files[os.path.basename(path)] = episode.sandbox.read(path, MAX_KEPT_BYTES)
            except ToolError as problem:
                episode.record("note", text=f"{path} is not kept: {problem}")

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
