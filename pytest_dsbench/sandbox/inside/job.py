"""What a warm parent hands to its checker."""

from dataclasses import dataclass

RETIRED = 100
"""The exit code of a checker that ends by choice, after its report. The job's exit code is then the solver's."""


@dataclass
class Job:
    """The descriptors that a checker gets for one job. They are closed when it asks for the next."""

    payload: int
    output: int
    report: int
    from_solver: int
    to_solver: int
    solver_ended: int
