"""What becomes of a job's notes and of its verdict."""

import logging
import warnings
from typing import Any, TypeVar

from ewald._models import Verdict

Result = TypeVar("Result")


class Failed(RuntimeError):
    """A job's verdict is that its result must not be used. `result` has it all the same, for a look at the cause."""

    def __init__(self, reason: str, result: Any = None) -> None:
        super().__init__(reason)
        self.result = result


class DoubtfulResult(UserWarning):
    """Something looks wrong or cannot be told, in a result that may be used with care."""


def note(line: str) -> None:
    logging.getLogger("ewald").info("%s", line)


def judged(result: Result, verdict: Verdict) -> Result:
    for grade, reason in verdict.findings:
        if grade == "doubtful":
            warnings.warn(reason, DoubtfulResult, stacklevel=3)
        elif grade == "good":
            note(reason)
    if verdict.grade == "failed":
        raise Failed("; ".join(reason for grade, reason in verdict.findings if grade == "failed"), result)
    return result
