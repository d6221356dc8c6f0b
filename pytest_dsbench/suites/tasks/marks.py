"""What a grader gives a submission: a reward, and perhaps named parts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_dsbench.extend import PART, Status, Verdict


@dataclass(frozen=True)
class Marks:
    reward: float
    parts: Mapping[str, float] = field(default_factory=dict)
    message: str = ""

    def verdict(self, log: str = "") -> Verdict:
        """Only the whole reward is a pass."""
        reward = round(self.reward, 9)  # Weights such as 0.1 do not add up to exactly 1.
        parts = ", ".join(f"{name} {value:.4g}" for name, value in self.parts.items())
        message = self.message or parts or f"grade.py gives {reward:.4g}"
        status = Status.PASSED if reward == 1 else Status.WRONG_ANSWER
        return Verdict(status, message, reward, {f"{PART}{name}": value for name, value in self.parts.items()}, log)
