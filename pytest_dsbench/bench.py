"""The engine for plain Python."""

import queue
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import TracebackType

from pytest_dsbench.agents.functions import describe_function
from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.agent import Agent, DeclaredAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.core.records import Attempt, Result, Task
from pytest_dsbench.core.settings import AUTO, Settings
from pytest_dsbench.engine.answers import Answer, TaskNames
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry, error_result
from pytest_dsbench.engine.fingerprint import describe_run, fingerprint
from pytest_dsbench.engine.pipeline import BACKLOG, Pipeline
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Batch, attempt_of
from pytest_dsbench.engine.selection import choose
from pytest_dsbench.engine.splits import Split, split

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
        self._run = Run(self)
        self._is_recorded = bool(self.settings.out or self.settings.resume or self._run.gates)
        self._tries: Counter[Task] = Counter()
        self._agents: dict[tuple[str, int | str | None], LoadedAgent] = {}
        self._function: LoadedAgent | None = None
        self._lock = threading.Lock()
        if self._run.gates:  # They must be able to work on some choice of the data's tasks.
            everything = [Entry(task) for task in super().tasks()]
            parts = fingerprint(self, _CALLER, {entry.task.suite for entry in everything})
            self._run.gates.check_selection(describe_run(self, _CALLER, everything, (), parts))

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
        concurrency = self.settings.concurrency
        loaded = self._agent(agent, concurrency)
        (entry,) = self._begin([self._task(task)], loaded)
        if earlier := self._run.finished.get(entry.key):
            return earlier
        runner = self._runner()
        start = runner.admit(entry, loaded.declared, concurrency if isinstance(concurrency, int) else None)
        result = runner.run(entry, loaded.declared, start) if start else None
        return result or _stopped(entry, runner)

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
        entries = self._begin(chosen, loaded, self.settings.epochs or 1)
        return self._results(entries, loaded.declared, concurrency or (AUTO if loaded.concurrent else 1))

    def score(self, task: Task | str, answer: str | bytes | Path, output: Path | None = None) -> Result:
        """Grade a finished answer, with no episode. An outage gives a result whose ``reward`` is ``None``.

        Args:
            task: A task, or its id.
            answer: Text, which is read as a model's reply is. Where the answer is a file, also its path or its bytes.
                Where it is the files in ``output/``, the path of a folder.
            output: That folder, if ``answer`` is the text that goes with it.

        Example:
            >>> bench.score("pandas-000", "result = df.groupby('branch')['days'].sum()").reward
        """
        if not isinstance(answer, str | bytes | Path):
            raise TypeError(f"an answer is text, bytes or a path, not {type(answer).__name__}")
        if output and not (isinstance(answer, str) and Path(output).is_dir()):
            raise TypeError("output must be a folder, and the answer that goes with it text")
        if isinstance(answer, Path) and answer.is_dir():
            return self.score(task, "", answer)
        task, content = self._task(task), answer.read_bytes() if isinstance(answer, Path) else answer
        self.prepare([task], inputs=False)
        return self._record(task, self._runner().attempt(Entry(task), Answer(content, output and Path(output))))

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
        """An episode to drive call by call. Only the calls count as its time. Its sandbox ends with the ``with`` block.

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
        entry = Entry(self._task(task))
        self.prepare([entry.task])
        with self._runner().episode(entry, waits=waits or bool(self.settings.max_sandboxes)) as episode:
            yield episode

    def grade(self, episode: Episode) -> Result:
        """End an episode and grade it. An outage gives a result whose ``reward`` is ``None``.

        The result's ``message`` may quote the expected answer, so keep it from a policy.

        Args:
            episode: One that ``episode`` gave. Without an answer, its reward is 0.
        """
        return self._record(episode.task, attempt_of(episode))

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
        outcome = self._run.close()
        if not outcome:
            return []
        if outcome.unwritten:
            raise Outage(f"Not every report was written: {outcome.unwritten}")
        self._run.gates.check(outcome.stored.info)
        return [f"{gate.suite}: {gate.message}" for gate in outcome.stored.info.gates if not gate.passed]

    def _runner(self) -> Batch:
        return Batch(self, self._run)

    def _results(self, entries: Sequence[Entry], agent: DeclaredAgent, concurrency: int | str) -> Iterator[Result]:
        finished, runner = self._run.finished, self._runner()
        earlier = [finished[entry.key] for entry in entries if entry.key in finished]
        waiting = iter([entry for entry in entries if entry.key not in finished])
        ended: queue.SimpleQueue[Result | None] = queue.SimpleQueue()

        def done(entry: Entry, result: Result | None) -> None:
            ended.put(result or _stopped(entry, runner))

        pipeline = Pipeline(runner, agent, concurrency, lambda: next(waiting, None), done)
        pipeline.backlog = lambda: BACKLOG - ended.qsize()
        try:
            pipeline.start().add_done_callback(lambda _: ended.put(None))
            yield from earlier
            yield from iter(ended.get, None)
            yield from (_stopped(entry, runner) for entry in waiting)
        finally:
            runner.stop("the caller has stopped reading results")
            runner.close()

    def _record(self, task: Task, attempt: Attempt) -> Result:
        (entry,) = self._entries([task], _CALLER)
        while entry.key in self._run.finished:  # A resumed run has had this try, with an answer of its own.
            (entry,) = self._entries([task], _CALLER)
        self._run.add_attempt(entry.key, attempt)
        return self._runner().grade(entry, attempt)

    def _begin(self, tasks: Sequence[Task], agent: LoadedAgent, epochs: int = 1) -> list[Entry]:
        self.prepare(tasks, inputs=agent.declared.reads_inputs)
        return self._entries(tasks, agent, epochs)

    def _entries(self, tasks: Sequence[Task], agent: LoadedAgent, epochs: int = 1) -> list[Entry]:
        """In a run folder, a task's second try is its second epoch."""
        if not (self._is_recorded and tasks):
            return [Entry(task, epoch) for task in tasks for epoch in range(1, epochs + 1)]
        with self._lock:
            entries, tries = [], self._tries.copy()
            for task in tasks:
                entries += [Entry(task, tries[task] + epoch) for epoch in range(1, epochs + 1)]
                tries[task] += epochs
            if not (self._run.is_open or self._run.resumed):
                self._run.resume(agent, Path.cwd())
            self._run.include(agent, entries)
            self._run.check_served(agent.served_as)
            if not self._run.is_open:
                self._run.open(None)
            self._tries = tries
            return entries

    def _agent(self, agent: Agent | str | None, concurrency: int | str | None) -> LoadedAgent:
        if callable(agent) and not self._is_recorded:
            return LoadedAgent(agent, "", "")
        with self._lock:
            if callable(agent):
                if not (self._function and self._function.play == agent):  # Its own work may change what it holds.
                    self._function = describe_function(agent)
                return self._function
            if not (name := agent or self.settings.agent):
                raise SettingsError("No agent is named. Give a function, or a name such as reference.")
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
        return TaskNames(super().tasks(), self)


def _stopped(entry: Entry, runner: Batch) -> Result:
    return error_result(entry, Status.STOPPED, runner.stop_reason() or "the episode was cut off")
