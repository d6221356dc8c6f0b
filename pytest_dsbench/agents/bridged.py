"""A command agent whose program reaches its model through the bridge, and nothing else."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.agents.command import CommandAgent
from pytest_dsbench.agents.config import CommandConfig
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import AgentError, Status
from pytest_dsbench.core.records import Submission, Tool, Verdict
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.sandbox import Finished
from pytest_dsbench.core.settings import AUTO, Settings
from pytest_dsbench.core.tools import is_path
from pytest_dsbench.providers.bridge import Bridge
from pytest_dsbench.providers.dialects import Reply
from pytest_dsbench.providers.meter import Meter
from pytest_dsbench.providers.model import Model
from pytest_dsbench.providers.throttle import MOST
from pytest_dsbench.sandbox.remote import SandboxLost
from pytest_dsbench.util.machine import cpu_count, memory_mb

_PROGRAM_MB = 1024
"""What to allow for a coding CLI and the commands that it runs."""
_PROGRAMS_A_CPU = 8
_MOST_STARTS = 4


class BridgedAgent(CommandAgent):
    def __init__(self, config: CommandConfig, path: Path, private: Sequence[Path], settings: Settings) -> None:
        super().__init__(config, path, private)
        assert config.model
        # However many requests the server can take, each episode is also a large program on this machine.
        most = max(1, min(_PROGRAMS_A_CPU * cpu_count(), int(0.75 * memory_mb()) // _PROGRAM_MB))
        if settings.sandbox == "ray":  # There the programs wait for room on the nodes.
            most = MOST
        self.model = Model(config.model, adaptive=settings.concurrency in (None, AUTO), most_episodes=most)
        self.pace = self.model.throttle
        self._needs_cost = settings.max_cost is not None
        self._has_had_reply = False

    def check(self) -> None:
        super().check()
        self.model.check(needs_cost=self._needs_cost)

    def _variables(self, episode: Episode) -> dict[str, str]:
        config = self.model.config
        ours = {"MODEL": config.model, "PROVIDER": config.provider, "EFFORT": config.reasoning_effort or ""}
        ours["API"] = config.api if "api" in config.model_fields_set else ""
        return super()._variables(episode) | {f"DSBENCH_{name}": value for name, value in ours.items()}

    def _run_script(self, episode: Episode, script: str, final: Tool, answer: str) -> None:
        """If its node is lost, the program starts again on another, and is led through its turns to make its files."""
        meter, started = Meter(self.model, episode), episode.clock.seconds
        with closing(Bridge(meter, self._config.allow_fields, is_for_program=True)) as bridge:
            for start in range(1, _MOST_STARTS + 1):
                try:
                    self._run_program(episode, script, final, answer, meter, bridge)
                    return
                except SandboxLost as lost:
                    if start == _MOST_STARTS or not _may_go_on(episode):
                        raise
                    episode.record("note", text=f"{lost} The program starts again, with the replies that it had.")
                bridge.rewind()
                if not _may_go_on(episode):  # The request that was under way has ended it.
                    return
                episode.ending = None
                episode.clock.exclude(episode.clock.seconds - started)

    def _run_program(
        self, episode: Episode, script: str, final: Tool, answer: str, meter: Meter, bridge: Bridge
    ) -> None:
        variables = bridge.variables(episode.sandbox.listen())
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        finished = episode.sandbox.run_served(f"export {exports}; {script}", bridge)
        bridge.close()
        if bridge.paid.unused:
            episode.details["turns_lost_with_node"] = bridge.paid.unused
        if finished.output.strip():
            episode.record("note", text=f"the command printed:\n{finished.output}")
        with episode.clock.paused():
            self._keep_files(episode)
            if episode.finished:  # By a limit or an outage, at one of its requests.
                return
            bridge.check_last_request()
            self._judge_requests(bridge, meter.last_reply, finished)
            # Programs exit with an error after replies that they can do nothing with, which are the model's doing.
            self._judge_exit(episode, replace(finished, exit_code=0) if _is_unusable(meter.last_reply) else finished)
            if lack := self._submit(episode, final, answer):
                self._submit_reply(episode, final, meter.last_reply, lack)

    def _judge_requests(self, bridge: Bridge, last: Reply | None, finished: Finished) -> None:
        """A program that never heard from its model says nothing about that model."""
        self._has_had_reply |= last is not None
        if last or (finished.exit_code and not (finished.limit or bridge.rejections)):
            return
        why = "; ".join(bridge.rejections[:3]) or "it sent no request to the address in its variables"
        fatal = bool(bridge.rejections) and not self._has_had_reply
        raise AgentError(f"the command got no reply from its model: {why}", fatal=fatal)

    def _submit_reply(self, episode: Episode, final: Tool, last: Reply | None, lack: str) -> None:
        if last and last.is_truncated:
            episode.fail(Status.TRUNCATED, f"the last reply was truncated, and {lack}")
        if not last or is_path(final) or not split_reply(last.text).answer.strip():
            self._submit_outputs(episode, lack)
            return
        episode.record("reply", text=last.text)
        episode.submit(Submission(last.text, is_reply=True))


def _may_go_on(episode: Episode) -> bool:
    """A node that is lost while the answer is handed in has ended the episode, as any outage in a tool does."""
    ending = episode.ending
    return ending is None or (isinstance(ending, Verdict) and ending.status is Status.WORKER_LOST)


def _is_unusable(reply: Reply | None) -> bool:
    if reply is None:
        return False
    return reply.is_truncated or not (reply.calls or split_reply(reply.text).answer.strip())
