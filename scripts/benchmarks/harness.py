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

from .kernels import profile
from .results import Baseline as Baseline
from .results import Machine, Row, write_results

Statistics = dict[str, Any]

SETUPS = {
    "core": ["--cpus", "1", "--gpus", "0"],
    "cores": ["--gpus", "0"],
    "gpu": ["--cpus", "0", "--gpus", "1"],
    "all": [],
}


class Failure(Exception):
    """A program failed or its result is wrong, so there is no time to report."""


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
    machine: Machine
    results_file: Path | None
    with_ncu: bool = False
    gpu_commands: dict[str, list[str | Path]] = field(default_factory=dict)  # Each driver's last, since the last row.
    shared: Path = field(default_factory=lambda: Path(os.environ["EWALD_SHARED"]))
    programs: Path = field(default_factory=lambda: Path(os.environ["EWALD_BUILD_DIR"]) / "bin")
    remarks: list[str] = field(default_factory=list)
    failures: int = 0

    def wants(self, workload: str, needs: Path | None = None) -> bool:
        """Whether the command line selects the workload, and the data that it needs are there."""
        named = any(fnmatch(workload, f"*{pattern}*") or pattern.startswith(workload) for pattern in self.patterns)
        if self.patterns and not named:
            return False
        if needs is not None and not needs.exists():
            print(f"{workload}: skipped, no reference data at {needs}")
            return False
        return True

    def growth_setups(self) -> list[str]:
        """Growth with size is much the same on every setup, so beyond one core it is timed only on request."""
        asked = any("growth" in pattern for pattern in self.patterns)
        return [setup for setup in self.setups if asked or setup == "core"]

    def wants_growth(self, workload: str, needs: Path | None = None) -> bool:
        return bool(self.growth_setups()) and self.wants(workload, needs)

    def drive(self, setup: str, repeat: int, driver: str, *arguments: str | Path) -> Statistics:
        """Runs a driver on one of SETUPS, and returns what --stats wrote."""
        stats = self.scratch / "stats.json"
        command = [self.programs / driver, *arguments, *SETUPS[setup], *self.extra_options, "--quiet"]
        execute(*command, "--repeat", str(repeat), "--stats", stats)
        if setup == "gpu" and "--trace" not in arguments:  # A profiled run would spoil the recording.
            self.gpu_commands[driver] = command
        statistics: Statistics = json.loads(stats.read_text())
        return statistics

    def compare(self, system: str, *arguments: str | Path) -> None:
        execute(sys.executable, self.shared / system / "compare.py", *arguments)

    def remark(self, text: str) -> None:
        """A further figure for the row that is being timed, or else for the last one."""
        print(f"  {text}")
        self.remarks.append(text)

    def time(
        self, workload: str, setup: str, checked: Callable[[], float], baseline: Baseline | None = None
    ) -> float | None:
        """Prints one row. `checked` runs the workload, raises Failure unless its result is right, and gives seconds."""
        self.remarks = []
        try:
            row = Row(workload, setup, checked(), baseline, self.remarks)
        except Failure as failure:
            self.failures += 1
            self.gpu_commands = {}
            print(f"{workload:44} {setup:6} FAILED: {failure}")
            return None
        share = self.machine.share_of_roofline(row)
        line = f"{workload:44} {setup:6} {1e3 * row.seconds:11.3f} ms {f'{100 * share:.1f} %' if share else '':>8}"
        if baseline is not None:
            line += f" {1e3 * baseline.seconds:12.1f} ms {baseline.seconds / row.seconds:9.2f} x  {baseline.name}"
        print(line.rstrip())
        self.machine.rows.append(row)
        self.save()
        commands, self.gpu_commands = self.gpu_commands, {}
        for command in commands.values() if self.with_ncu and setup == "gpu" else []:
            self.print_kernels(command)
        return row.seconds

    def print_kernels(self, command: list[str | Path]) -> None:
        try:
            print(profile(command, self.scratch / "ncu.csv"))
        except ValueError as error:
            self.failures += 1
            print(f"  FAILED: {error}")

    def save(self) -> None:
        """After every row, so that a run that is cut short loses none."""
        if self.results_file:
            write_results(self.results_file, [self.machine])
