"""Runs a driver, checks its result, and prints its time beside a baseline."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

Statistics = dict[str, Any]

SETUPS = {
    "core": ["--cpus", "1", "--gpus", "0"],
    "cores": ["--gpus", "0"],
    "gpu": ["--cpus", "0", "--gpus", "1"],
    "all": [],
}


class Failure(Exception):
    """A program failed or its result is wrong, so there is no time to report."""


@dataclass(frozen=True)
class Baseline:
    """`name` says whose time it is, and whether it was timed in this run, recorded elsewhere or estimated."""

    name: str
    seconds: float


def execute(*command: str | Path) -> str:
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))}: status {result.returncode}\n{result.stdout}{result.stderr}")
    return result.stdout


@dataclass
class Bench:
    setups: list[str]
    patterns: list[str]
    scratch: Path
    extra_options: list[str]
    shared: Path = field(default_factory=lambda: Path(os.environ["EWALD_SHARED"]))
    programs: Path = field(default_factory=lambda: Path(os.environ["EWALD_BUILD_DIR"]) / "bin")
    rows: list[dict[str, Any]] = field(default_factory=list)
    failures: int = 0

    def wants(self, workload: str, needs: Path | None = None) -> bool:
        """Whether the command line selects the workload, and the data that it needs are there."""
        if self.patterns and not any(fnmatch(workload, f"*{pattern}*") for pattern in self.patterns):
            return False
        if needs is not None and not needs.exists():
            print(f"{workload}: skipped, no reference data at {needs}")
            return False
        return True

    def drive(self, setup: str, repeat: int, driver: str, *arguments: str | Path) -> Statistics:
        """Runs a driver on one of SETUPS, and returns what --stats wrote."""
        stats = self.scratch / "stats.json"
        options = [*SETUPS[setup], *self.extra_options, "--repeat", str(repeat), "--quiet", "--stats", str(stats)]
        execute(self.programs / driver, *arguments, *options)
        statistics: Statistics = json.loads(stats.read_text())
        return statistics

    def compare(self, system: str, *arguments: str | Path) -> None:
        execute(sys.executable, self.shared / system / "compare.py", *arguments)

    def time(self, workload: str, setup: str, checked: Callable[[], float], baseline: Baseline | None) -> float | None:
        """Prints one row. `checked` runs the workload, raises Failure unless its result is right, and gives seconds."""
        try:
            seconds = checked()
        except Failure as failure:
            self.failures += 1
            print(f"{workload:44} {setup:6} FAILED: {failure}")
            return None
        row = f"{workload:44} {setup:6} {1e3 * seconds:11.3f} ms"
        if baseline is not None:
            row += f" {1e3 * baseline.seconds:12.1f} ms {baseline.seconds / seconds:9.2f} x  {baseline.name}"
        print(row)
        self.rows.append(
            {"workload": workload, "setup": setup, "seconds": seconds, "baseline": baseline and vars(baseline)}
        )
        return seconds
