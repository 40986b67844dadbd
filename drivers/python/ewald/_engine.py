"""The engine's options, statistics and traces."""

import json
import operator
import os
from typing import Any, NamedTuple, TypeAlias

from ewald import _ewald
from ewald._errors import InputError

Path: TypeAlias = str | os.PathLike[str]


class Workers(NamedTuple):
    cpus: int
    gpus: int


def _count(value: int | None, name: str, least: int) -> int | None:
    if value is None:
        return None
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected a whole number, not {type(value).__name__}") from None
    if not least <= number < 2**31:
        raise InputError(f"{name}: it is {number}, but must be from {least} to 2^31")
    return number


def configure(
    *,
    cpus: int | None = None,
    gpus: int | None = None,
    sched: str = "",
    grain: int | None = None,
    reproducible: bool = False,
    trace: bool = False,
    settings: Path | None = None,
) -> None:
    """Starts the engine with these options. Without this call, it starts at first use with the defaults.

    Args:
        cpus: CPU workers; by default every core, less one for each GPU.
        gpus: GPU workers; by default every visible GPU.
        sched: The scheduling policy.
        grain: Leaves in a task, for experiments.
        reproducible: The same bits in every run, also with GPUs.
        trace: Records every task and copy, for `statistics`.
        settings: A file of `ewald-tune`, for those of the first four that are not given.

    Raises:
        RuntimeError: The engine has started with other options. A process has one, until it ends.
    """
    counts = _count(cpus, "cpus", 0), _count(gpus, "gpus", 0)
    _ewald.configure(*counts, sched, _count(grain, "grain", 1) or 0, bool(reproducible), bool(trace), settings)


def workers() -> Workers:
    """How many workers of each kind the engine has."""
    return Workers(*_ewald.workers())


def statistics(trace: Path | None = None) -> dict[str, Any]:
    """What the engine has done since the last call, with the keys of the programs' `--stats`.

    Args:
        trace: A file for the timeline of that work, which Perfetto and `ewald-tune` open. It needs
            `configure(trace=True)`.
    """
    figures: dict[str, Any] = json.loads(_ewald.take_statistics(trace))
    return figures


def allow_overwriting(allows: bool = True) -> None:
    """Lets outputs replace any file but detector frames. By default they replace only Ewald's own of the same kind."""
    _ewald.allow_overwriting(bool(allows))
