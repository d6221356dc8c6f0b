"""How a task can end, and whose doing that is.

A *failure* is the agent's doing and scores 0. An *error* is ours or the world's and has no score.
"""

from enum import StrEnum


class Status(StrEnum):
    PASSED = "passed"

    WRONG_ANSWER = "wrong_answer"
    RUNTIME_ERROR = "runtime_error"
    INVALID = "invalid"
    UNDECIDED = "undecided"
    NO_ANSWER = "no_answer"
    TIMEOUT = "timeout"
    MEMORY_LIMIT = "memory_limit"
    OUTPUT_LIMIT = "output_limit"
    PROCESS_LIMIT = "process_limit"
    DISK_LIMIT = "disk_limit"
    TURN_LIMIT = "turn_limit"
    TOKEN_LIMIT = "token_limit"
    CONTEXT_LIMIT = "context_limit"
    TRUNCATED = "truncated"
    FORBIDDEN = "forbidden"
    CRASHED = "crashed"
    EARLY_EXIT = "early_exit"
    CHEATING = "cheating"

    DATA_ERROR = "data_error"
    ENVIRONMENT_ERROR = "environment_error"
    SANDBOX_ERROR = "sandbox_error"
    API_ERROR = "api_error"
    JUDGE_ERROR = "judge_error"
    AGENT_ERROR = "agent_error"
    WORKER_LOST = "worker_lost"
    STOPPED = "stopped"
    INTERNAL_ERROR = "internal_error"

    @property
    def outcome(self) -> str:
        """``pass``, ``failure`` or ``error``, as in JUnit."""
        if self is Status.PASSED:
            return "pass"
        return "error" if self in _ERRORS else "failure"

    def __reduce_ex__(self, protocol: object) -> tuple[type["Status"], tuple[str]]:
        """By value. Python 3.11.2 would pickle a call of ``getattr``, which the controller takes from no worker."""
        return Status, (self.value,)


_ERRORS = frozenset(
    {
        Status.DATA_ERROR,
        Status.ENVIRONMENT_ERROR,
        Status.SANDBOX_ERROR,
        Status.API_ERROR,
        Status.JUDGE_ERROR,
        Status.AGENT_ERROR,
        Status.WORKER_LOST,
        Status.STOPPED,
        Status.INTERNAL_ERROR,
    }
)


class Outage(Exception):
    """Something other than the agent's skill went wrong. The message must stand alone.

    A ``fatal`` outage, such as a refused key, would hit every other task too, so it stops the run.

    Args:
        message: What went wrong, and what the user can do about it.
        fatal: Whether to stop the run.

    Example:
        >>> def agent(episode):
        ...     try:
        ...         return my_service.solve(episode.prompt)
        ...     except ConnectionError as problem:
        ...         raise Outage(f"my service is down: {problem}") from None
    """

    status = Status.INTERNAL_ERROR

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


def restated(outage: Outage, message: str, *, fatal: bool) -> Outage:
    """A new one of the same class and status, whatever that class's constructor takes."""
    new = Outage.__new__(type(outage), message)
    vars(new).update(vars(outage), fatal=fatal)
    return new


def outage_of(status: Status, message: str, fatal: bool = False) -> Outage:
    """A new outage with this status, and with no traceback."""
    outage = Outage(message, fatal=fatal)
    outage.status = status
    return outage


class SettingsError(Outage):
    """The user asked for something that cannot be done. Raised before any task runs."""


class DataError(Outage):
    status = Status.DATA_ERROR


class BrokenEnvironment(Outage):
    status = Status.ENVIRONMENT_ERROR


class SandboxError(Outage):
    status = Status.SANDBOX_ERROR


class ApiError(Outage):
    status = Status.API_ERROR


class JudgeError(Outage):
    status = Status.JUDGE_ERROR


class JudgeRefusal(JudgeError):
    """The judge's server finds a question too long, or filters it. The answer in it may be the cause."""


class AgentError(Outage):
    status = Status.AGENT_ERROR


class Stopped(Outage):
    """The run is ending early, so this episode gets no further turn."""

    status = Status.STOPPED


class EpisodeOver(BaseException):
    """The agent has hit a limit, which is a failure.

    It is not an ``Exception``, so that an agent's own retry loop cannot swallow it and run for ever.
    An agent need not catch it.

    Attributes:
        status: The limit, such as ``turn_limit`` or ``timeout``.
    """

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class ToolError(Exception):
    """A tool was misused. The agent reads the message and the episode goes on."""
