"""Seeded random inputs for every program, to find those on which one is far slower than usual.

It runs only when it is named: `scripts/bench cliffs`, `cliffs=6` for six draws of each kind, or `cliffs/grid` for
one kind.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from ..harness import SETUPS, Bench, Failure
from . import frames, grids, models, observations, shots
from .draws import Draw, Kind, Trial, Workers

DRAWS = 16
TIME_LIMIT = 60  # Seconds. A usual run takes about one.
CLIFF = 5  # Times the family's median.
KINDS: dict[str, Kind] = {
    "peaks": shots.peaks,
    "tails": shots.tails,
    "grid": grids.trials,
    "density": models.trials,
    "stills": frames.stills,
    "sweeps": frames.sweeps,
    "merge-stills": observations.stills,
    "merge-sweeps": observations.sweeps,
}
WORKERS = {"core": Workers(1, 1), "cores": Workers(4, 4), "gpu": Workers(8, 200), "all": Workers(8, 200)}
SMALLEST_CASE = """beam.wavelength_A = 1
crystal = {unit_cell = [50, 50, 50, 90, 90, 90], ncells = 10}
structure_factors.default_value = 1
detector = {pixel_size_mm = 0.1, panel_size_px = [8, 8], panel = [{origin_mm = [0, 0, -100]}]}
"""


@dataclass(frozen=True)
class Timed:
    trial: Trial
    seed: int
    seconds: float  # Of the whole process.
    units: float
    arithmetic: float  # In each unit.


class Runner:
    """Runs on `core` go side by side, each bound to a core of its own. Others take turns."""

    def __init__(self, bench: Bench, setup: str) -> None:
        self.bench, self.setup = bench, setup
        self.places: SimpleQueue[list[str]] = SimpleQueue()
        for place in [["taskset", "-c", str(core)] for core in os.sched_getaffinity(0)] if setup == "core" else [[]]:
            self.places.put(place)
        self.failures: list[str] = []

    def seconds(self, folder: Path, command: list[str]) -> float:
        options = [*SETUPS[self.setup], *self.bench.extra_options, "--quiet", "--stats", "stats.json"]
        place = self.places.get()
        words = [*place, str(self.bench.programs / command[0]), *command[1:], *options]
        try:
            start = time.perf_counter()
            done = subprocess.run(words, cwd=folder, check=False, capture_output=True, text=True, timeout=TIME_LIMIT)
            seconds = time.perf_counter() - start
        except subprocess.TimeoutExpired as error:
            raise Failure(f"it was stopped after {TIME_LIMIT} s") from error
        finally:
            self.places.put(place)
        if done.returncode != 0:
            raise Failure(f"status {done.returncode}: {done.stderr.strip()[-300:]}")
        return seconds

    def start_up(self) -> float:
        """The least of a few runs, the first of which may have to measure the machine's links."""
        (self.bench.scratch / "smallest.toml").write_text(SMALLEST_CASE)
        return min(self.seconds(self.bench.scratch, ["ewald-simulate", "smallest.toml"]) for _ in range(3))

    def time_draw(self, kind: str, seed: int) -> list[Timed]:
        """A draw's later trials read what its earlier ones wrote, so they end with the first that fails."""
        folder, rows = self.bench.scratch / f"{kind}{seed}", []
        folder.mkdir()
        for trial in KINDS[kind](Draw(kind, seed, WORKERS[self.setup], folder)):
            try:
                seconds = self.seconds(folder, trial.command)
                rows.append(Timed(trial, seed, seconds, *trial.work(json.loads((folder / "stats.json").read_text()))))
            except Failure as failure:
                self.failures.append(f"{trial.family} {seed} ({trial.description}): {failure}")
                break
        shutil.rmtree(folder)
        return rows


def print_worst_first(rows: list[Timed], start_up: float) -> int:
    """Returns how many rows are cliffs: far above their family's median, both for a unit and for its arithmetic."""

    def unit_seconds(row: Timed) -> float:
        return max(row.seconds - start_up, start_up / 10) / row.units  # Start-up itself varies by a tenth.

    ranked = []
    for family in dict.fromkeys(row.trial.family for row in rows):
        members = [row for row in rows if row.trial.family == family]
        usual = statistics.median(map(unit_seconds, members))
        usual_rate = statistics.median(unit_seconds(row) / row.arithmetic for row in members)
        print(f"  {family:17} median {1e9 * usual:10.4g} ns for each {members[0].trial.unit}, of {len(members)} draws")
        ranked += [(unit_seconds(r) / usual, unit_seconds(r) / r.arithmetic / usual_rate, r) for r in members]
    print(f"  {'family':17} seed {'process':>9} {'ns a unit':>10} {'x median':>9} {'for its arithmetic':>18}")
    for ratio, unexplained, row in sorted(ranked, key=lambda entry: -min(entry[:2])):
        print(
            f"  {row.trial.family:17} {row.seed:4} {row.seconds:7.2f} s {1e9 * unit_seconds(row):10.4g} {ratio:9.2f}"
            f" {unexplained:12.2f} {'CLIFF' if min(ratio, unexplained) > CLIFF else '':5}  {row.trial.description}"
        )
    return sum(min(ratio, unexplained) > CLIFF for ratio, unexplained, _ in ranked)


def search(bench: Bench, setup: str, kinds: list[str], draws: int) -> float:
    runner = Runner(bench, setup)
    start_up = runner.start_up()
    print(f"cliffs on '{setup}': times for a unit leave out a start-up of {start_up:.3f} s")
    # A GPU leaves cores free to write the next inputs.
    with ThreadPoolExecutor(3 if setup == "gpu" else runner.places.qsize()) as pool:
        futures = [pool.submit(runner.time_draw, kind, seed) for seed in range(1, draws + 1) for kind in kinds]
    rows = [row for future in futures for row in future.result()]
    cliffs = print_worst_first(rows, start_up)
    tally = f"{cliffs} of {len(rows)} runs are over {CLIFF} times their family's median, also for their arithmetic"
    if cliffs > 0 or runner.failures:
        raise Failure("\n  ".join([tally, *runner.failures]))
    bench.remark(tally)
    return sum(row.seconds for row in rows)


def run(bench: Bench) -> None:
    for pattern in bench.patterns:
        if asked := re.fullmatch(rf"cliffs(?:/({'|'.join(KINDS)}))?(?:=([1-9]\d*))?", pattern):
            kinds, draws = [asked[1]] if asked[1] else list(KINDS), int(asked[2] or DRAWS)
            for setup in bench.setups:
                bench.time(pattern, setup, partial(search, bench, setup, kinds, draws))
