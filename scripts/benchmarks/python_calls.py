"""A call from Python beside the same call from C++. The target is at most 10 % or 50 µs more."""

import math
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .harness import SETUPS, Baseline, Bench, Failure, execute

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 2  # The two take turns, and each counts with its best.
FEW_STILLS, MANY_STILLS = 4, 100

SHOT = """
beam = {{wavelength_A = 1.3}}
crystal = {{unit_cell = [60, 60, 40, 90, 90, 90], orientation_deg = [4, -3, 12], ncells = 10}}
structure_factors = {{default_value = 100}}
[detector]
pixel_size_mm = 0.1
oversample = 1
panel_size_px = [{edge}, {edge}]
panel = [{{origin_mm = [-{half}, {half}, -{distance}]}}]
"""


class Job(NamedTuple):
    name: str
    call: str
    file: Path
    size: float = 0


class Timing(NamedTuple):
    seconds: float
    checksum: float


def module_python(bench: Bench) -> list[str | Path]:
    """The command that starts a Python with the module."""
    python = Path(os.environ["EWALD_CACHE"]) / "python-1/bin/python"
    return ["env", f"PYTHONPATH={bench.programs.parent / 'python'}", python if python.exists() else "python3", "-B"]


def jobs_of(bench: Bench) -> list[Job]:
    jobs = []
    for edge in (16, 2048):
        (case := bench.scratch / f"case{edge}.toml").write_text(
            SHOT.format(edge=edge, half=0.05 * edge, distance=100 * edge / 2048)
        )
        jobs.append(Job(f"python shot of {edge} x {edge} pixels", "simulate", case))
    model = ROOT / "docs/examples/helices.pdb"
    jobs += [Job(f"python structure factors to {d_min} Å", "structure_factors", model, d_min) for d_min in (8, 1.5)]
    for folder in ("cases/water_ortho", "bench/h2o64_tzv2p"):
        tasks = bench.shared / "grid" / folder / "input.h5"
        jobs.append(Job(f"python collocate {tasks.parent.name}", "collocate", tasks))
        jobs.append(Job(f"python collocate {tasks.parent.name}, pageable", "collocate_pageable", tasks))
        jobs.append(Job(f"python integrate {tasks.parent.name}", "potential", tasks))
    jobs = [job for job in jobs if bench.wants(job.name, job.file)]

    frames = bench.scratch / "stills/frames.nxs"
    sizes = [("find_spots", 1), ("index", 1), ("integrate", FEW_STILLS), ("merge", FEW_STILLS)]
    sizes += [(call, MANY_STILLS) for call, _ in sizes]
    steps = [Job(f"python {call}, {n} still{'s' * (n > 1)}", call, frames, n) for call, n in sizes]
    if steps := [job for job in steps if bench.wants(job.name)]:
        count = max(4 * FEW_STILLS, *(job.size for job in steps))  # Fewer could not be merged.
        experiment = ROOT / "docs/examples/experiment.toml"
        simulation = "--frames", str(count), "--write-frames", "-o", frames.parent, "--quiet"
        execute(bench.programs / "ewald-pipeline", experiment, *simulation)
    return jobs + steps


def timings(command: list[str | Path], setup: str, jobs: list[Job]) -> list[Timing]:
    words = [str(word) for job in jobs for word in job[1:]]
    return [Timing(*map(float, line.split())) for line in execute(*command, *SETUPS[setup], *words).splitlines()]


def checked(bench: Bench, python: Timing, native: Timing) -> float:
    if not (native.checksum > 0 and math.isclose(python.checksum, native.checksum, rel_tol=1e-4)):
        raise Failure(f"Python's result adds up to {python.checksum}, but that from C++ to {native.checksum}")
    more = python.seconds - native.seconds
    verdict = "within" if more <= max(0.1 * native.seconds, 50e-6) else "OVER"
    bench.remark(f"{1e6 * more:+.0f} µs, {100 * more / native.seconds:+.1f} %: {verdict} the target")
    return python.seconds


def run(bench: Bench) -> None:
    if not (bench.programs.parent / "python/ewald").exists() or not (jobs := jobs_of(bench)):
        return
    for setup in bench.setups:
        from_cpp, from_python = [], []
        for _ in range(ROUNDS):
            from_cpp.append(timings([bench.programs / "bench-calls"], setup, jobs))
            from_python.append(
                timings([*module_python(bench), ROOT / "tests/drivers/python/calls_benchmark.py"], setup, jobs)
            )
        for i, job in enumerate(jobs):
            native, python = (min(rounds[i] for rounds in side) for side in (from_cpp, from_python))
            baseline = Baseline("the same call from C++, in this run", native.seconds)
            bench.time(job.name, setup, partial(checked, bench, python, native), baseline)
