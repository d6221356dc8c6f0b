"""What a warm parent hands to its checker."""

from dataclasses import dataclass


@dataclass
class Job:
    """The descriptors that a checker gets for one job. They are closed when it asks for the next."""

    payload: int
    output: int
    report: int
    from_solver: int
    to_solver: int
    solver_ended: int
    keeps_to_topic: bool = False
    """The checker sets it if from now on it is fit only for jobs with this one's topic."""
