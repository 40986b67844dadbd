"""The native module, which is private."""

from ewald._engine import Path

version: str
built_with_cuda: bool

# calls.cpp
def configure(
    cpus: int | None, gpus: int | None, sched: str, grain: int, reproducible: bool, trace: bool, settings: Path | None
) -> None: ...
def workers() -> tuple[int, int]: ...
def take_statistics(trace: Path | None) -> str: ...
def allow_overwriting(allows: bool, /) -> None: ...
