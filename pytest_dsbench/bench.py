"""The engine for plain Python."""

import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import TracebackType

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.episode import Agent, Episode
from pytest_dsbench.core.errors import SettingsError, Status
from pytest_dsbench.core.records import Attempt, Result, Task
from pytest_dsbench.core.settings import AUTO, Settings
from pytest_dsbench.engine.answers import TaskNames, attempt_of
from pytest_dsbench.engine.budget import Stoppable
from pytest_dsbench.engine.engine import Engine, reads_inputs
from pytest_dsbench.engine.entries import Entry, error_result, result_of
from pytest_dsbench.engine.pipeline import BACKLOG, Pipeline, episode_limit
from pytest_dsbench.engine.recording import Recording, describe_function
from pytest_dsbench.engine.selection import choose
from pytest_dsbench.engine.splits import Split, split
from pytest_dsbench.engine.state import RunState
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.reports import write_reports
from pytest_dsbench.reports.scores import suite_scores
from pytest_dsbench.util.slots import Slots

_CALLER = LoadedAgent(lambda episode: None, "python", "python")
"""Stands for a caller who gives the answers itself."""


class Bench(Engine):
    """The suites under one set of settings. Any number of threads may share one.

    Args:
        folders: Where to look for ``agents/``. The default is the current folder.
        settings: The ``--dsbench-`` options, with underscores.

    Example:
        >>> with Bench(data="starter") as bench:
        ...     bench.score("c90-q01", "The answer is C").reward
    """

    def __init__(self, *folders: Path, **settings: object) -> None:
        super().__init__(*folders, **settings)
        self._gates = Gates(self.settings)
        self._recording = Recording(self) if self.settings.out or self.settings.resume or self._gates else None
        self._state = self._recording.state if self._recording else RunState(self.account)
        concurrency = self.settings.concurrency
        self._episodes = Slots(concurrency if isinstance(concurrency, int) else 1 << 30)
        self._agents: dict[tuple[str, int | str | None], LoadedAgent] = {}
        self._loading = threading.Lock()

    def tasks(self, suite: str | None = None) -> list[Task]:
        """The tasks of one suite, or of all, that ``sample`` and ``shard`` leave.

        Args:
            suite: A suite's name. The default is every suite that the data has.

        Example:
            >>> [task.id for task in bench.tasks("ds1000") if task.tags["library"] == "Numpy"]
        """
        return choose(super().tasks(suite), self.settings)[1]

    def run(self, task: Task | str, agent: Agent | str | None = None) -> Result:
        """Run one episode on the calling thread, and grade it.

        Args:
            task: A task, or its id.
            agent: A function of the episode, or what ``--agent`` takes. The default is the ``agent`` setting.

        Example:
            >>> bench.run("c90-q01", lambda episode: "The answer is C").status
        """
        loaded = self._agent(agent, self.settings.concurrency)
        task = self._task(task)
        self.prepare([task], inputs=reads_inputs(loaded.play))
        (entry,) = self._entries([task], loaded)
        if earlier := self._state.finished.get(entry.key):
            return earlier
        if reason := self.account.stop_reason():
            return error_result(entry, Status.STOPPED, reason)
        attempt = self._state.begin_episode(entry.key)
        if attempt is None:
            with self._episodes.take(), closing(self.sandbox(task)) as sandbox:
                attempt = self.run_episode(task, loaded.play, sandbox, epoch=entry.epoch)
            self._state.end_episode(entry.key, attempt)
        return self._grade(entry, attempt)

    def run_many(
        self, tasks: Iterable[Task | str], agent: Agent | str | None = None, concurrency: int | str | None = None
    ) -> Iterator[Result]:
        """Yield a result for each task and epoch, as they end. Leaving the loop ends the episodes in flight.

        Args:
            tasks: Tasks, or their ids.
            agent: As for ``run``.
            concurrency: Episodes in flight, or ``auto``. The default is the ``concurrency`` setting; without that,
                ``auto`` for a model and 1 for a function.

        Example:
            >>> for result in bench.run_many(bench.tasks("ds1000"), "reference", concurrency=8):
            ...     print(result.task, result.reward)
        """
        concurrency = Settings.parse({"concurrency": concurrency}).concurrency or self.settings.concurrency
        loaded = self._agent(agent, concurrency)
        chosen = [self._task(task) for task in tasks]
        self.check_judge(chosen)
        self.prepare(chosen, inputs=reads_inputs(loaded.play))
        entries = self._entries(chosen, loaded, self.settings.epochs or 1)
        concurrency = concurrency or (AUTO if loaded.concurrent or hasattr(loaded.play, "throttle") else 1)
        return self._results(entries, loaded.play, concurrency)

    def score(self, task: Task | str, answer: str | bytes | Path) -> Result:
        """Grade a finished answer, with no episode. An outage gives a result whose ``reward`` is ``None``.

        Args:
            task: A task, or its id.
            answer: Text, which is read as a model's reply is. Where the answer is a file, also its path or its bytes.

        Example:
            >>> bench.score("pandas-000", "result = df.groupby('branch')['days'].sum()").reward
        """
        if not isinstance(answer, str | bytes | Path):
            raise TypeError(f"an answer is text, bytes or a path, not {type(answer).__name__}")
        task, content = self._task(task), answer.read_bytes() if isinstance(answer, Path) else answer
        return self._record(task, attempt_of(self, task, content))

    def split(self, suite: str, held_out: float = 0.2, seed: int = 0) -> Split:
        """Divide a suite for training, keeping related tasks together. No score on a part is the benchmark's.

        Args:
            suite: The suite's name. ``sample`` and ``shard`` do not change its split.
            held_out: The share of its tasks to hold out, to the nearest group.
            seed: Another seed holds out other groups.

        Example:
            >>> split = Bench().split("ds1000", held_out=0.2, seed=0)
            >>> split.train[0], split.held_out[0], split.label
        """
        return split(super().tasks(suite), held_out, seed)

    @contextmanager
    def episode(self, task: Task | str, *, waits: bool = False) -> Iterator[Episode]:
        """An episode to drive call by call. Its sandbox ends with the ``with`` block.

        A caller that steps a batch of episodes together would wait for itself, so their sandboxes are held to a
        limit only if ``max_sandboxes`` sets one.

        Args:
            task: A task, or its id.
            waits: Whether to wait for a free sandbox even if ``max_sandboxes`` is not set.

        Example:
            >>> with bench.episode("pandas-000") as episode:
            ...     episode.call("submit", code="result = df")
            ...     result = bench.grade(episode)
        """
        with super().episode(self._task(task), waits=waits or bool(self.settings.max_sandboxes)) as episode:
            yield episode

    def grade(self, episode: Episode) -> Result:
        """End an episode and grade it. An outage gives a result whose ``reward`` is ``None``.

        The result's ``message`` may quote the expected answer, so keep it from a policy.

        Args:
            episode: One that ``episode`` gave. Without an answer, its reward is 0.
        """
        return self._record(episode.task, episode.attempt())

    def close(self) -> None:
        """End the graders, and write the reports if there is a run folder. A failed gate is an ``AssertionError``."""
        if failures := self._close():
            raise AssertionError("gate failed: " + "; ".join(failures))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error:
            self._close()  # The error is the news, not the gate that it keeps from passing.
        else:
            self.close()

    def _close(self) -> list[str]:
        super().close()
        if not (self._recording and self._state.journal):
            return []
        with self._recording.cleanup:
            run = self._state.close()
            run = replace(run, info=replace(run.info, gates=self._gates.decide(run)))
            run.info.save(run.folder)
            write_reports(run, suite_scores(run))
        self._gates.check(run.info)
        return [f"{gate.suite}: {gate.message}" for gate in run.info.gates if not gate.passed]

    def _results(self, entries: Sequence[Entry], agent: Agent, concurrency: int | str) -> Iterator[Result]:
        earlier = [self._state.finished[entry.key] for entry in entries if entry.key in self._state.finished]
        waiting = [entry for entry in entries if entry.key not in self._state.finished]
        ended: queue.SimpleQueue[tuple[Entry, Result | None]] = queue.SimpleQueue()
        stop_reasons: list[str] = []
        budget = Stoppable(self.account, lambda: stop_reasons[0] if stop_reasons else None)
        limit = episode_limit(concurrency, agent)
        pipeline = Pipeline(self, agent, self._state, budget, lambda: limit() if ended.qsize() < BACKLOG else 0)
        pipeline.on_fatal = stop_reasons.append
        remaining = iter(waiting)
        try:
            pipeline.start(lambda: next(remaining, None), lambda entry, result: ended.put((entry, result)))
            yield from earlier
            for _ in waiting:
                entry, result = ended.get()
                yield result or error_result(entry, Status.STOPPED, budget.stop_reason() or "the episode was cut off")
        finally:
            stop_reasons.append("the caller has stopped reading results")
            pipeline.close()

    def _record(self, task: Task, attempt: Attempt) -> Result:
        (entry,) = self._entries([task], _CALLER)
        while entry.key in self._state.finished:  # A resumed run has had this try, with an answer of its own.
            (entry,) = self._entries([task], _CALLER)
        self._state.end_episode(entry.key, attempt)
        return self._grade(entry, attempt)

    def _grade(self, entry: Entry, attempt: Attempt) -> Result:
        verdict, seconds = self.grade_attempt(entry.task, attempt)
        result = result_of(entry.task, attempt, verdict, seconds, entry.epoch)
        self._state.add_result(result, verdict.log, verdict.picture)
        return result

    def _entries(self, tasks: Sequence[Task], agent: LoadedAgent, epochs: int = 1) -> list[Entry]:
        if self._recording:
            return self._recording.add([task for task in tasks for _ in range(epochs)], agent)
        return [Entry(task, epoch) for task in tasks for epoch in range(1, epochs + 1)]

    def _agent(self, agent: Agent | str | None, concurrency: int | str | None) -> LoadedAgent:
        if callable(agent):
            return describe_function(agent) if self._recording else LoadedAgent(agent, "", "")
        if not (name := agent or self.settings.agent):
            raise SettingsError("No agent is named. Give a function, or a name such as reference.")
        with self._loading:
            if (name, concurrency) not in self._agents:
                loaded = self.load_agent(agent=name, concurrency=concurrency)
                loaded.check()
                self._agents[name, concurrency] = loaded
            return self._agents[name, concurrency]

    def _task(self, task: Task | str) -> Task:
        if isinstance(task, Task):
            return task
        return self._names.find(task)

    @cached_property
    def _names(self) -> TaskNames:
        return TaskNames(super().tasks())
